"""`/v1/keys`, `/v1/teams` and `/v1/audit`, for admins."""

from collections.abc import Awaitable, Callable

import orjson

from respgate.api.endpoint import Endpoint, admitted, require_admin
from respgate.api.exchange import JSON, Exchange
from respgate.config import Allowance
from respgate.errors import ApiError, invalid, too_large
from respgate.gateway.access.admin import Fields, KeyAdmin
from respgate.gateway.access.keys import NO_KEY, is_cross_origin

Action = Callable[[KeyAdmin, str, Fields], Awaitable[Fields]]  # given the path's name and the body

_MAX_BODY = 64 << 10
_NO_STORE = (b"cache-control", b"no-store")


async def _list_keys(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    return {"object": "list", "data": await admin.keys()}


async def _get_key(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    return await admin.key(name)


async def _create_key(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    return await admin.create_key(fields.pop("name", None), fields)


async def _rotate_key(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    if fields:
        raise invalid(min(fields)[:64], "Rotating takes no fields. Change a key with PATCH.")
    return await admin.rotate_key(name)


async def _revoke_key(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    await admin.revoke_key(name)
    return {"object": "key", "name": name, "deleted": True}


async def _list_teams(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    return {"object": "list", "data": await admin.teams()}


async def _get_team(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    return await admin.team(name)


async def _put_team(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    return await admin.set_team(name, dict.fromkeys(Allowance.__struct_fields__) | fields)


async def _delete_team(admin: KeyAdmin, name: str, fields: Fields) -> Fields:
    await admin.delete_team(name)
    return {"object": "team", "name": name, "deleted": True}


async def _audit(exchange: Exchange) -> None:
    _refuse_other_origins(exchange)
    limit, after = exchange.limit(50, 500), exchange.query.get("after")
    if unknown := exchange.query.keys() - {"limit", "after"}:
        raise invalid(min(unknown)[:64], "The audit list takes only 'limit' and 'after'.")
    if after is not None and not (after.isascii() and after.isdigit() and len(after) < 19):
        raise invalid("after", "'after' must be the id of an audit record.")
    records = await exchange.gateway.store.audit.page(int(after) if after else None, limit + 1)
    await exchange.page(records, limit)


def _refuse_other_origins(exchange: Exchange) -> None:
    """With no keys, `cors_origins` lets a page use models. That must not make it an admin."""
    if exchange.caller.name == NO_KEY and is_cross_origin(exchange.headers):
        raise ApiError(403, "foreign_origin", "With no keys, no other origin may manage keys.")


async def _read_fields(exchange: Exchange, name: str) -> Fields:
    def reserve(size: int) -> None:
        if size > _MAX_BODY:
            raise too_large("The request body", _MAX_BODY)

    try:
        fields = orjson.loads(await exchange.read_body_in_time(reserve) or b"{}")
    except orjson.JSONDecodeError:
        fields = None
    if not isinstance(fields, dict):
        raise ApiError(400, "invalid_json", "The request body must be a JSON object.")
    if name and fields.pop("name", name) != name:
        raise invalid("name", "A name cannot be changed, since spend and stored data belong to it.")
    return fields


def _endpoint(method: str, action: Action) -> Endpoint:
    is_change, has_body = method != "GET", method not in ("GET", "DELETE")

    async def handle(exchange: Exchange) -> None:
        _refuse_other_origins(exchange)
        gateway, name = exchange.gateway, exchange.scope["path_params"].get("name", "")
        fields = await _read_fields(exchange, name) if has_body else {}
        if is_change:
            await gateway.recorder.save()  # for a new budget to count
            await gateway.authenticator.load()  # an admin who was just revoked makes no new key
            await exchange.authenticate()
            require_admin(exchange)
        admin = KeyAdmin(gateway.config, gateway.store, exchange.caller.name, "api")
        result = await action(admin, name, fields)
        if is_change:
            await gateway.authenticator.load()
        await exchange.reply(orjson.dumps(result), [JSON, _NO_STORE])

    return Endpoint(admitted(handle, has_body), "admin", quiet=not is_change)


_ACTIONS: tuple[tuple[str, str, Action], ...] = (
    ("GET", "/v1/keys", _list_keys),
    ("POST", "/v1/keys", _create_key),
    ("GET", "/v1/keys/{name}", _get_key),
    ("PATCH", "/v1/keys/{name}", KeyAdmin.update_key),
    ("DELETE", "/v1/keys/{name}", _revoke_key),
    ("POST", "/v1/keys/{name}/rotate", _rotate_key),
    ("GET", "/v1/teams", _list_teams),
    ("GET", "/v1/teams/{name}", _get_team),
    ("PUT", "/v1/teams/{name}", _put_team),
    ("DELETE", "/v1/teams/{name}", _delete_team),
)
ENDPOINTS = (
    *((method, path, _endpoint(method, action)) for method, path, action in _ACTIONS),
    ("GET", "/v1/audit", Endpoint(admitted(_audit), "admin", quiet=True)),
)
