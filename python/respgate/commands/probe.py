"""`respgate check --probe`: what works on each route, and the quirks that mend what does not."""

import functools
import itertools
import json
import re
import tempfile
from typing import Any, Literal

from msgspec.structs import replace

from respgate.commands.check import printable, problem_with
from respgate.commands.probe_calls import MAX_CALLS, MAX_OUTPUT_TOKENS, Calls
from respgate.commands.probe_cases import (
    AFTER_TEXT,
    EMBEDDINGS,
    IMAGE,
    TEXT,
    Case,
    Fix,
    WrongAnswer,
)
from respgate.config import Config, Grant, Storage, Traces
from respgate.errors import ApiError, ConfigError
from respgate.gateway.access.keys import NO_KEY, Caller
from respgate.gateway.gateway import Gateway
from respgate.gateway.routing.failures import Failure, redact
from respgate.gateway.routing.route import Route

Verdict = Literal["ok", "skipped", "weak", "FIX", "FIX, weak", "FAILED"]
Fault = ApiError | WrongAnswer

_MENDABLE = 3  # the exit status; 2 is for a wrong command line
_MAX_QUOTED = 300
# Faults that no quirk bears on, by error code and then by status. They end a route's probe.
_OUTAGES: dict[str | int, str] = {
    "upstream_denied": "the key is refused; check api_key_env or credentials",
    "upstream_credentials": "the cloud gave no token",
    "insufficient_quota": "the account is out of credit",
    "upstream_unreachable": "the server is down, or base_url is wrong",
    "probe_limit": "gave up",
    429: "rate limited; try again later",
    503: "the server is overloaded or starting; try again later",
    504: "the server is too slow",
}


class _Outage(Exception):
    """Nothing more can be learned of this route for now."""


class _Probe:
    """Runs the cases on one route. A fix that has proved itself stays on for the later ones."""

    def __init__(self, calls: Calls, route: Route) -> None:
        self.verdicts: dict[str, Verdict] = {}
        self._calls = calls
        self._route = route
        self._fixes: list[Fix] = []
        self._is_out = False

    async def run(self) -> None:
        """Prints a line for each case, and then the advice."""
        route = self._route
        may_embed = route.upstream.settings.protocol != "messages"
        case = EMBEDDINGS if may_embed and "embed" in (route.name + route.model).lower() else TEXT
        verdict, detail = await self._check(case)
        if verdict == "FAILED" and case is TEXT and may_embed and not self._is_out:
            other = await self._check(EMBEDDINGS)
            if other[0] != "FAILED":
                self._report(TEXT, "skipped", f"taken for an embeddings model: {detail}")
                case, (verdict, detail) = EMBEDDINGS, other
        self._report(case, verdict, detail)
        if case is TEXT and verdict != "FAILED":
            for case in AFTER_TEXT:
                if not self._is_out:
                    self._report(case, *await self._check(case))
        elif verdict == "FAILED" and not self._is_out:
            problem = await problem_with(route.upstream)
            print(f"  upstream: {printable(problem or 'it answers at this base_url')}")
        print(f"  calls: {self._calls.count}, tokens: {self._calls.tokens:,}")
        if self._fixes:
            print("  Add these to the route's quirks:")
            print(f"    quirks = {{ {_as_toml(self._quirks(self._fixes))} }}")

    def _report(self, case: Case, verdict: Verdict, detail: str) -> None:
        self.verdicts[case.name] = verdict
        print(f"  {case.name:18} {verdict:7} {detail}".rstrip(), flush=True)

    def _quoted(self, fault: Fault) -> str:
        text = printable(redact(str(fault), self._route.upstream.secrets))
        return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."

    async def _check(self, case: Case) -> tuple[Verdict, str]:
        if case.needs and self.verdicts[case.needs] not in ("ok", "FIX"):
            return "skipped", f"it needs a {case.needs}"
        if case is IMAGE and self._route.dialect.quirks.text_only:
            return "skipped", "the route is text_only"
        try:
            return await self._diagnose(case)
        except _Outage as outage:
            self._is_out = True
            return "FAILED", str(outage)

    async def _diagnose(self, case: Case) -> tuple[Verdict, str]:
        first = await self._fault(case, [])
        if isinstance(first, WrongAnswer) and case.if_wrong or _is_server_error(first):
            self._calls.forget_last()  # chance must not pass for the effect of a fix
            first = await self._fault(case, [])
        if not first:
            return "ok", ""
        fixes: list[Fix] = []
        if isinstance(first, ApiError) and not (fixes := await self._mend_refusal(case, first)):
            cause = "the server fails" if _is_server_error(first) else "no quirk mends this"
            if first.code == "model_not_found":
                cause = "the model or the endpoint is not found"
            return "FAILED", f"{cause}: {self._quoted(first)}"
        left = await self._fault(case, fixes) if case is not IMAGE or not fixes else None
        for fix in self._applicable(case.if_wrong) if left else ():
            if not await self._fault(case, [*fixes, fix]):
                fixes, left = [*fixes, fix], None
                break
        if not fixes:
            return "weak", self._quoted(first)
        self._fixes += fixes
        detail = f"{_as_toml(self._quirks(fixes))} mends: {self._quoted(first)}"
        if left:
            return "FIX, weak", f"{detail} Then {self._quoted(left)}"
        return "FIX", detail

    async def _mend_refusal(self, case: Case, error: ApiError) -> list[Fix]:
        """The fewest fixes with which the route takes the request, or none if none will do."""
        offered = self._applicable(case.if_refused)
        named: list[Fix] = []
        fault: Fault | None = error
        while isinstance(fault, ApiError):
            if not (fix := next((f for f in self._named(fault, offered) if f not in named), None)):
                break
            named.append(fix)
            fault = await self._fault(case, named)
        else:
            return await self._proved(case, named)
        # The errors do not tell, so try each fix alone, and then more and more of them.
        alone = ([fix] for fix in offered)
        together = (offered[:count] for count in range(2, len(offered) + 1))
        for fixes in itertools.chain(alone, together):
            if await self._is_taken(case, fixes):
                return await self._proved(case, fixes)
        return []

    def _named(self, error: ApiError, fixes: list[Fix]) -> list[Fix]:
        """The fixes that the error points to. It may list the efforts that are taken."""
        blamed = error.unsupported if isinstance(error, Failure) else None
        words = blamed.name if blamed else f"{error.message} {error.param or ''}"
        found = [fix for fix in fixes if re.search(fix.words, words, re.IGNORECASE)]
        efforts = [
            name for name in self._route.dialect.efforts if blamed and name in blamed.offered
        ]
        return [Fix({"efforts": efforts}), *found] if efforts and "effort" in words else found

    async def _proved(self, case: Case, fixes: list[Fix]) -> list[Fix]:
        """Those of the fixes that are needed, if they work a second time."""
        for fix in [*fixes]:
            fewer = [other for other in fixes if other is not fix]
            if fewer and await self._is_taken(case, fewer):
                fixes = fewer
        # The proof may be an earlier case's answer, from before the server began to refuse all.
        await self._fault(case, fixes)
        self._calls.forget_last()
        return fixes if await self._is_taken(case, fixes) else []

    async def _is_taken(self, case: Case, fixes: list[Fix]) -> bool:
        return not isinstance(await self._fault(case, fixes), ApiError)

    async def _fault(self, case: Case, fixes: list[Fix]) -> Fault | None:
        """What goes wrong in a case, with these fixes on top of the earlier ones."""
        try:
            await case.run(functools.partial(self._calls.ask, self._quirks(self._fixes + fixes)))
        except WrongAnswer as wrong:
            return wrong
        except ApiError as error:
            if cause := _OUTAGES.get(error.code) or _OUTAGES.get(error.status):
                raise _Outage(f"{cause}: {self._quoted(error)}") from None
            return error
        return None

    def _applicable(self, fixes: tuple[Fix, ...]) -> list[Fix]:
        return [fix for fix in fixes if fix.only in (None, self._route.upstream.settings.protocol)]

    def _quirks(self, fixes: list[Fix]) -> dict[str, Any]:
        """An override of `rejects` replaces the route's whole list, so that is repeated in it."""
        quirks = {name: value for fix in fixes for name, value in fix.quirks.items()}
        if added := [name for fix in fixes for name in fix.quirks.get("rejects", ())]:
            quirks["rejects"] = [*dict.fromkeys((*self._route.dialect.quirks.rejects, *added))]
        return quirks


def _is_server_error(fault: Fault | None) -> bool:
    """llama.cpp also answers so to an image or a history that its model cannot take."""
    return isinstance(fault, ApiError) and fault.status >= 500


def _as_toml(quirks: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {json.dumps(value)}" for name, value in quirks.items())


async def run(config: Config, models: tuple[str, ...]) -> int:
    """Probes these models' routes, or else those of every exact name. Returns the exit status."""
    if not (names := models or [name for name in config.models if "*" not in name]):
        raise ConfigError("name the models to probe: respgate check --probe MODEL...")
    # A gateway may be running, so its folder and its backing services are left alone.
    with tempfile.TemporaryDirectory() as folder:
        alone = replace(config, keys={}, storage=Storage(), traces=Traces())
        gateway = Gateway(alone.with_server(data_dir=folder))
        try:
            verdicts = await _probe_all(gateway, [*dict.fromkeys(names)])
        finally:
            gateway.catalog.close()
            await gateway.store.close()
    for pattern in () if models else (name for name in config.models if "*" in name):
        print(f"model {pattern}: not probed; give a name that it matches")
    if "weak" in verdicts or "FIX, weak" in verdicts:
        print("weak: the server took the request, and no quirk gave a better answer")
    return 1 if "FAILED" in verdicts else _MENDABLE if verdicts & {"FIX", "FIX, weak"} else 0


async def _probe_all(gateway: Gateway, names: list[str]) -> set[Verdict]:
    if pattern := next((name for name in names if "*" in name), None):
        raise ConfigError(f"{pattern} is a pattern; give a name that it matches")
    caller = Caller(NO_KEY, Grant(), gateway.store)
    routes = [route for name in names for route in gateway.catalog.routes_of(name, caller)]
    print(
        f"Real calls cost a little money. Routes to probe: {len(routes)}. "
        f"Each takes about 10 short calls,\n"
        f"and at most {MAX_CALLS} of up to {MAX_OUTPUT_TOKENS:,} output tokens.",
        flush=True,
    )
    verdicts: set[Verdict] = set()
    for route in routes:
        await route.prepare()
        upstream = route.upstream
        title = f"model {route.name}: {upstream.name}/{route.model}, profile {upstream.profile}"
        print(printable(title), flush=True)
        probe = _Probe(Calls(gateway, caller, route), route)
        await probe.run()
        verdicts.update(probe.verdicts.values())
    return verdicts
