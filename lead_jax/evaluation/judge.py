"""Replies from a model behind an OpenAI-compatible endpoint that the user names."""

import dataclasses
import hashlib
import json
import os
import re
import tempfile
import urllib.parse
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
lazy import openai

from lead_jax.core.errors import InputError
from lead_jax.core.thinking import Markers

KEY_VARIABLE = "LEAD_JAX_JUDGE_KEY"
_AT_ONCE = 8
_RATING = r"""[\s*"]*[:=][\s*\["]*(-?\d+(?:\.\d+)?)
    (?: \ ?(?:/|out\ of)\ ?(\d{1,3}) | (\ ?(?:[-–]|or|to)\ ?\d) )?"""
_OF_THE_ROW = re.compile(  # refusals that say nothing of the other rows
    r"""(?P<filtered> content[_\ ](?:filter|policy|management) | invalid_prompt )
    | (?P<unanswered> context[_\ ](?:length|window) )""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_QUOTA = re.compile(r"insufficient_quota|exceeded your current quota", re.IGNORECASE)

Verdict = Mapping[str, Any] | str  # or why there is none: unreadable, unanswered or filtered


class Rubric(NamedTuple):
    prompt: str  # a `string.Template`
    scales: tuple[str, ...]  # the names that the reply's ratings follow
    low: int
    high: int

    def read(self, reply: str) -> dict[str, float] | None:
        """The last rating on each scale, or None if one is missing, hedged or off the scale."""
        ratings = {}
        for scale in self.scales:
            if not (found := re.findall(rf"(?ix)(\b[a-z]+\ )?\b{scale}{_RATING}", reply)):
                return None
            # A "confidence rating" is another one.
            own = [x for x in found if x[0].lower() in ("", "final ", "overall ")]
            _, rating, out_of, other = (own or found)[-1]
            if other or int(out_of or self.high) != self.high:
                return None
            if not self.low <= float(rating) <= self.high:
                return None
            ratings[scale] = float(rating)
        return ratings


@dataclasses.dataclass(frozen=True)
class Judge:
    """The key is read from the environment when it is needed, and is kept nowhere."""

    url: str
    model: str
    timeout: float = 120  # seconds for one reply
    retries: int = 5

    def rate(self, rubric: Rubric, contents: Iterable[Any]) -> list[Verdict]:
        return self.ask(contents, rubric.read)

    def ask(self, contents: Iterable[Any], read: Callable[[str], Any]) -> list[Verdict]:
        """For each message's content, what `read` makes of the reply, or why there is nothing."""
        client = openai.OpenAI(
            base_url=self.url, api_key=self._key(), timeout=self.timeout, max_retries=self.retries
        )
        pool, settings = ThreadPoolExecutor(_AT_ONCE), {"temperature": 0}
        try:
            return [*pool.map(lambda x: self._verdict(client, settings, x, read), contents)]
        except (openai.APIConnectionError, openai.APIStatusError) as error:
            reason = _described(error).replace(self._key(), "[key]")
            cause = "has used up its quota" if _NO_QUOTA.search(reason) else "failed"
            raise InputError(
                f"the judge {cause}: {reason:.300} Its key is read from {KEY_VARIABLE}, and the "
                "verdicts so far are kept"
            ) from None
        finally:
            pool.shutdown(cancel_futures=True)
            client.close()

    def _key(self) -> str:
        # OpenAI's own variable is sent to OpenAI alone.
        official = urllib.parse.urlsplit(self.url).hostname == "api.openai.com"
        fallback = os.environ.get("OPENAI_API_KEY") if official else None
        return os.environ.get(KEY_VARIABLE) or fallback or "no-key"

    def _verdict(
        self, client: Any, settings: dict[str, Any], content: Any, read: Callable[[str], Any]
    ) -> Verdict:

        digest = hashlib.sha256(json.dumps([self.url, self.model, content]).encode()).hexdigest()
        kept = platformdirs.user_cache_path("lead_jax") / "replies" / digest
        if kept.exists() and (verdict := read(kept.read_text("utf-8", errors="replace"))):
            return verdict
        try:
            choice = self._complete(client, settings, content).choices[0]
            if choice.finish_reason in ("content_filter", "length"):
                return "unreadable" if choice.finish_reason == "length" else "filtered"
            reply = Markers().split(choice.message.content or "")[1] or ""
            verdict = read(reply)
        except (openai.BadRequestError, openai.PermissionDeniedError) as error:
            if not (cause := _OF_THE_ROW.search(_described(error))):
                raise
            return str(cause.lastgroup)
        except (openai.APITimeoutError, openai.RateLimitError, openai.InternalServerError) as error:
            if _NO_QUOTA.search(_described(error)):
                raise
            return "unanswered"
        except AttributeError, IndexError, TypeError, json.JSONDecodeError:  # not a completion
            return "unreadable"
        if verdict:
            _keep(kept, reply)
        return verdict or "unreadable"

    def _complete(self, client: Any, settings: dict[str, Any], content: Any) -> Any:
        """Reasoning models reject a temperature. It is then dropped, for the other rows too."""
        messages, sent = [{"role": "user", "content": content}], {**settings}
        try:
            return client.chat.completions.create(model=self.model, messages=messages, **sent)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if not sent or "temperature" not in _described(error).lower():
                raise
        settings.clear()
        return self._complete(client, settings, content)


def _described(error: Exception) -> str:
    """Some releases of the client leave the server's words out of the message."""
    body = getattr(error, "body", None)
    return f"{error} {body}" if body and str(body) not in str(error) else str(error)


def _keep(path: Path, reply: str) -> None:
    """Whole or not at all: half a reply may hold another rating."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(reply.encode(errors="replace"))
    Path(draft.name).replace(path)
