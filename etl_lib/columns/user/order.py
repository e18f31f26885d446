"""Which of the user's functions a run has, and in which order they can run.

A function's columns are known only once it has been called. So a name that no column has may yet turn up, as long as
some function that can run has not been called.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from etl_lib.catalog.version import Contents, UserFunction
from etl_lib.columns.table import PublicColumns
from etl_lib.columns.user import UsersFunction, code, users_functions
from etl_lib.errors import UsageError
from etl_lib.schema.added import FROM_TRANSCRIPT
from etl_lib.settings import FunctionSettings
from etl_lib.settings.functions import in_running_order
from etl_lib.wording import some

_TOO_LATE = ("tokens", "findings")  # a run works these out after the functions


def declared(stored: Mapping[str, UserFunction], given: Mapping[str, FunctionSettings]) -> dict[str, UserFunction]:
    """Lay the functions that the settings give over the stored ones. One that they do not name keeps its place."""
    order = iter(in_running_order(given))
    names = [next(order) if name in given else name for name in stored if name not in given or given[name].call]
    functions = {}
    for name in (*names, *order):
        if not (settings := given.get(name)):
            functions[name] = stored[name]
            continue
        new = UserFunction(inputs=settings.inputs, where=settings.where, revision=code.revision_of(name, settings))
        is_same = name in stored and (stored[name].revision, stored[name].inputs) == (new.revision, new.inputs)
        functions[name] = new.model_copy(update={"outputs": stored[name].outputs}) if is_same else new
    return functions


def lacking(function: UsersFunction, version: Contents, kept: Iterable[str], done: Collection[str]) -> list[str]:
    """Return the columns that a function reads, and that are not there once the functions in `done` have run."""
    so_far = version.but(functions={name: version.functions[name] for name in done})
    public = PublicColumns(so_far, kept)
    return sorted(name for name in function.columns_read if not public.spelling(name))


def ready(
    functions: Mapping[str, UsersFunction], version: Contents, kept: Sequence[str], done: Collection[str]
) -> list[str]:
    """Name the functions that can run next. Those of the text come last, since another may give a transcript.

    If a function has had no rows, what it would have given is null.
    """
    waiting = [name for name in functions if name not in done]
    if able := [name for name in waiting if not lacking(functions[name], version, kept, done)]:
        return sorted(able, key=lambda name: not FROM_TRANSCRIPT.isdisjoint(map(str.lower, functions[name].inputs)))
    has_unknown_columns = any(version.functions[name].outputs is None for name in done)
    if able := [name for name in waiting if has_unknown_columns or not functions[name].given]:
        return able
    causes = (f"{name} reads {some(lacking(functions[name], version, kept, done))}" for name in waiting)
    cycle = " Or the functions read each other's columns in a cycle." * (len(waiting) > 1)
    raise UsageError(
        f"The function {', and '.join(causes)}, but there is no such column by then.{cycle} The inputs can be audio, "
        f"features, or any of: {', '.join(PublicColumns(version, kept).schema.names)}."
    )


def check_functions(version: Contents, kept: Sequence[str], given: Mapping[str, FunctionSettings]) -> None:
    """Raise UsageError for what can be seen to be wrong before any function is called."""
    functions, done = users_functions(version, kept, given), list[str]()
    for name, function in functions.items():
        if late := function.columns_read.intersection(_TOO_LATE):
            raise UsageError(f"The function {name} cannot read {min(late)}, which is worked out after the functions.")
    sources = {column.casefold() for column in kept}
    if clashing := [column for column in version.added_columns if column.casefold() in sources]:
        raise UsageError(
            f"The source has a column {clashing[0]}, and so has a function or an annotation. Rename one, or leave the "
            "source's out with source.keep_columns."
        )
    while len(done) < len(functions):
        done.append(ready(functions, version, kept, done)[0])
