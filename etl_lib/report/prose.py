"""The pages' templates, and how they show messages and users' text."""

import marshal
import re
import shlex
import sys
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from etl_lib import wording
from etl_lib.code_cache import cached
from etl_lib.storage import Store

if TYPE_CHECKING:
    import jinja2

# Control characters, which a browser omits or garbles, and the marks that turn the text after them around.
_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_MARKED = re.compile(
    rf"“(?P<quote>[^”]*)”|`(?P<code>[^`“]+)`|(?P<run>{_RIGHT_TO_LEFT}(?: *{_RIGHT_TO_LEFT})*[\w-]*)",
)


def quoted_root(store: Store) -> str:
    """Return the dataset's path, for a command that can be copied."""
    return shlex.quote(store.root) if len(store.root) <= 1000 and store.root.isprintable() else "DATASET"


def prose(message: str, show: str | None = None) -> Markup:
    """Set backticks as code, and isolate right-to-left text, which would otherwise reorder the ids and numbers near it.

    `show` is that command with its dataset and version. Any other is only named, so that it does not look ready to run.
    """

    def marked(match: re.Match[str]) -> Markup:
        if not (code := match["code"]):
            return Markup("<bdi>{}</bdi>").format(match["run"]) if match["run"] else _quotation(match["quote"])
        if show and code.startswith("speech-etl show --") and ("--stopped" in code) == show.endswith("--stopped"):
            code = show + code.removeprefix("speech-etl show").replace(" --stopped", "")
        else:
            code = code.removeprefix("speech-etl ")
        return Markup("<code>{}</code>").format(code)

    message, pieces, end = _visible(message), [], 0
    for match in _MARKED.finditer(message):
        pieces += [escape(message[end : match.start()]), marked(match)]
        end = match.end()
    return Markup().join([*pieces, message[end:]])


def _quotation(text: str) -> Markup:
    return Markup("“<bdi>{}</bdi>”").format(text)


def _visible(value: Any) -> Any:
    return _UNSEEN.sub(lambda match: ascii(match[0])[1:-1], value) if type(value) is str else value


@cache
def template(name: str) -> "jinja2.Template":
    import jinja2  # here, so that a run with nothing to publish does not pay for it

    class Environment(jinja2.Environment):
        def compile(self, source: Any, name: Any = None, *others: Any, **options: Any) -> Any:
            """Keep the result on disk: compiling the templates takes several times as long as filling them."""
            generate = partial(super().compile, source, name, *others, **options)
            inputs = repr((source, sys.version, jinja2.__version__, Path(__file__).read_bytes())).encode()
            return marshal.loads(
                cached(f"{name} {sys.implementation.cache_tag}", inputs, lambda: marshal.dumps(generate()))
            )

    environment = Environment(
        loader=jinja2.PackageLoader("etl_lib.report", "templates"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    spellings = ("code_point", "compact", "duration", "glyph", "percent", "plural", "shorten")
    environment.filters |= {name: getattr(wording, name) for name in spellings}
    environment.filters |= {"number": "{:,}".format, "prose": prose}
    return environment.get_template(name)
