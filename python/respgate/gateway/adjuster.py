"""Fits a translated request to what its route has learned, and to what it has just refused."""

from msgspec import Raw, structs

from respgate.gateway import large_json
from respgate.gateway.attempt import UpstreamRequest
from respgate.gateway.clients.errors import field_name
from respgate.gateway.context import RequestContext
from respgate.gateway.offload import offload_if_costly
from respgate.gateway.routing.learning import BodySettings, Lesson
from respgate.gateway.routing.wordings import Unsupported

_MAX_TRIALS = 5


class Adjuster:
    """For one request on one route. Its `trials` affect no other request until they are proved."""

    def __init__(self, ctx: RequestContext, known: list[Lesson]) -> None:
        self.trials: list[Lesson] = []
        self._ctx = ctx
        self._known = known

    @property
    def may_retry(self) -> bool:
        return len(self.trials) < _MAX_TRIALS

    async def adjust(self, request: UpstreamRequest, refusal: Unsupported | None = None) -> bool:
        """Changes a fresh translation. Returns whether `refusal` led to a new trial."""
        ctx, size, before = self._ctx, len(request.body), len(self.trials)
        ctx.memory.add(size)
        try:
            changes = await offload_if_costly(size, self._rewrite, request, refusal)
        finally:
            ctx.memory.add(-size)
        names = [field_name(ctx.protocol, lesson.name) for lesson in changes]
        ctx.trace.dropped = [*dict.fromkeys((*ctx.trace.dropped, *names))]
        if any(lesson.replacement for lesson in changes):
            ctx.trace.repaired = [*dict.fromkeys((*ctx.trace.repaired, "effort_clamped"))]
        if "service_tier" in names:
            request.terms = structs.replace(request.terms, service_tier=None)
        return len(self.trials) > before

    def _rewrite(self, request: UpstreamRequest, refusal: Unsupported | None) -> list[Lesson]:
        members = large_json.decode(request.body, dict[str, Raw], "")
        body = BodySettings(members, request.route.dialect, hash(request.passed_headers))
        lesson = body.lesson_from(refusal, self._known + self.trials) if refusal else None
        # One retry for a value, and one for the setting as a whole.
        if lesson and not (lesson.value and any(t.path == lesson.path for t in self.trials)):
            self.trials.append(lesson)
        changes = [*body.changes(self._known + self.trials).values()]
        for change in changes:
            body.apply(change)
        if changes:
            request.body = large_json.encode(members, len(request.body))
        return changes
