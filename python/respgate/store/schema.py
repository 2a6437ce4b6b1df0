"""The database's tables. A released migration never changes: add the next one instead.

The SQL suits both SQLite and PostgreSQL, which reads BLOB as BYTEA. Large columns come last, so
that SQLite reads the small ones without them.
"""

MIGRATIONS = (
    (
        # `restart` is the whole history after a compaction.
        """CREATE TABLE responses (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, parent TEXT, size BIGINT NOT NULL,
            restart BLOB, output BLOB NOT NULL, input BLOB, response BLOB)""",
        # A large `input` or `response` is null in its row and kept here. That keeps a chain's rows
        # close together, and lets an input be written before its answer exists.
        """CREATE TABLE large_columns (
            id TEXT NOT NULL, name TEXT NOT NULL, value BLOB NOT NULL, PRIMARY KEY (id, name))""",
        "CREATE INDEX responses_parent ON responses (parent) WHERE parent IS NOT NULL",
        # Ids that a native upstream made: of output items, and of objects such as containers.
        """CREATE TABLE foreign_ids (
            response_id TEXT NOT NULL, owner TEXT NOT NULL, id TEXT NOT NULL,
            PRIMARY KEY (owner, id, response_id))""",
        """CREATE TABLE files (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, size BIGINT NOT NULL,
            created_at BIGINT NOT NULL, expires_at BIGINT, purpose TEXT NOT NULL,
            media_type TEXT NOT NULL, filename BLOB NOT NULL, ready INTEGER NOT NULL)""",
        "CREATE INDEX files_owner ON files (owner, id)",
        """CREATE TABLE api_keys (
            digest TEXT PRIMARY KEY, name TEXT NOT NULL, created_at BIGINT NOT NULL,
            revoked_at BIGINT, grants TEXT NOT NULL)""",
        "CREATE UNIQUE INDEX api_keys_name ON api_keys (name) WHERE revoked_at IS NULL",
        "CREATE TABLE traces (id TEXT PRIMARY KEY, owner TEXT NOT NULL, trace TEXT NOT NULL)",
        # `cost` is in billionths of the prices' currency.
        """CREATE TABLE usage (
            minute BIGINT NOT NULL, owner TEXT NOT NULL, model TEXT NOT NULL, app TEXT NOT NULL,
            requests BIGINT NOT NULL, errors BIGINT NOT NULL, input_tokens BIGINT NOT NULL,
            cached_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL, cost BIGINT NOT NULL,
            total_ms BIGINT NOT NULL, PRIMARY KEY (minute, owner, model, app))""",
    ),
    (
        # An id tells when its request began, but a response ages from when it was stored.
        "CREATE TABLE response_times (id TEXT PRIMARY KEY, stored_ms BIGINT NOT NULL)",
        # The last batch of usage that each worker added, so that none is added twice.
        "CREATE TABLE usage_writers (id TEXT PRIMARY KEY, last_batch BIGINT NOT NULL)",
    ),
    (
        # `seals` are sealed reasoning items, joined by spaces.
        """CREATE TABLE call_reasoning (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, call_id TEXT NOT NULL, size BIGINT NOT NULL,
            seals TEXT NOT NULL)""",
        "CREATE INDEX call_reasoning_call ON call_reasoning (owner, call_id)",
    ),
    (
        # A response that is not stored yet, but has rows in `large_columns`. Its worker keeps
        # `renewed_at` fresh; zero means that the rows are being deleted.
        """CREATE TABLE drafts (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, size BIGINT NOT NULL,
            renewed_at BIGINT NOT NULL)""",
        # The size of each trace that holds a prompt.
        """CREATE TABLE prompt_sizes (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, size BIGINT NOT NULL)""",
        "CREATE INDEX prompt_sizes_owner ON prompt_sizes (owner, id)",
    ),
    (
        """CREATE TABLE used_approvals (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, used_at BIGINT NOT NULL, result BLOB)""",
        "CREATE INDEX used_approvals_owner ON used_approvals (owner, id)",
    ),
    (
        # Rows from `hidden_from` to `hidden_to` are being written or deleted, and so is all of a
        # conversation that is not live. `size` is what its rows take of the key's cap.
        """CREATE TABLE conversations (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, created_at BIGINT NOT NULL,
            used_ms BIGINT NOT NULL DEFAULT 0, holder TEXT, locked_until BIGINT NOT NULL,
            is_live INTEGER NOT NULL DEFAULT 0, size BIGINT NOT NULL DEFAULT 0,
            next_position BIGINT NOT NULL DEFAULT 0, deletions BIGINT NOT NULL DEFAULT 0,
            hidden_from BIGINT NOT NULL DEFAULT 0, hidden_to BIGINT NOT NULL DEFAULT 0,
            metadata BLOB NOT NULL)""",
        "CREATE INDEX conversations_owner ON conversations (owner)",
        # Of a large item's rows, only the first has its `id`, `kind` and `size`.
        """CREATE TABLE conversation_items (
            conversation TEXT NOT NULL, position BIGINT NOT NULL, id TEXT, kind INTEGER NOT NULL,
            size BIGINT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (conversation, position))""",
        "CREATE INDEX conversation_items_id ON conversation_items (id, conversation)",
        """CREATE INDEX conversation_items_lasting ON conversation_items (conversation, position)
            WHERE kind = 2""",
        """CREATE INDEX conversation_summaries ON conversation_items (conversation, position)
            WHERE kind > 2""",
    ),
    (
        # Background responses. `renewed_at` is when the lease was last renewed, or the job ended.
        """CREATE TABLE jobs (
            id TEXT PRIMARY KEY, owner TEXT NOT NULL, state TEXT NOT NULL,
            is_stored INTEGER NOT NULL, wants_cancel INTEGER NOT NULL, renewed_at BIGINT NOT NULL,
            shown_start BIGINT NOT NULL, shown_stop BIGINT NOT NULL)""",
        "CREATE INDEX jobs_owner ON jobs (owner)",
        # A job's stream, in pieces. `stop` and `events` count its bytes and its events up to a
        # piece's end; `events` is zero if that may be inside one.
        """CREATE TABLE job_events (
            id TEXT NOT NULL, stop BIGINT NOT NULL, events BIGINT NOT NULL, data BLOB NOT NULL,
            PRIMARY KEY (id, stop))""",
    ),
    (
        # These replace `usage`. `start` is the first second of a UTC day, or of a minute.
        *(
            f"""CREATE TABLE {table} (
            start BIGINT NOT NULL, owner TEXT NOT NULL, team TEXT NOT NULL, model TEXT NOT NULL,
            app TEXT NOT NULL, requests BIGINT NOT NULL, errors BIGINT NOT NULL,
            input_tokens BIGINT NOT NULL, cached_tokens BIGINT NOT NULL,
            cache_write_tokens BIGINT NOT NULL, output_tokens BIGINT NOT NULL,
            reasoning_tokens BIGINT NOT NULL, cost BIGINT NOT NULL, total_ms BIGINT NOT NULL,
            PRIMARY KEY (start, owner, team, model, app))"""
            for table in ("usage_days", "usage_minutes")
        ),
        "CREATE INDEX usage_days_owner ON usage_days (owner, start)",
        "CREATE INDEX usage_days_team ON usage_days (team, start)",
    ),
    (
        """CREATE TABLE teams (
            name TEXT PRIMARY KEY, created_at BIGINT NOT NULL, allowance TEXT NOT NULL)""",
        # Changes to keys and teams, numbered from 1.
        """CREATE TABLE audit (
            number BIGINT PRIMARY KEY, created_at BIGINT NOT NULL, record TEXT NOT NULL)""",
    ),
    (
        # `labels` are digests of what a trace is found by, so that a search reads only an index.
        # Those of earlier traces are null, until a worker has filled them in.
        "ALTER TABLE traces ADD COLUMN labels TEXT",
        "CREATE INDEX traces_labels ON traces (id, labels)",
        "CREATE INDEX traces_owner_labels ON traces (owner, id, labels)",
        """CREATE TABLE route_reports (
            worker TEXT NOT NULL, route TEXT NOT NULL, saved_at BIGINT NOT NULL,
            report TEXT NOT NULL, PRIMARY KEY (worker, route))""",
    ),
    (
        # The secrets of migrated data folders, each encrypted under the nodes' own.
        "CREATE TABLE inherited_secrets (sealed TEXT PRIMARY KEY)",
    ),
)
