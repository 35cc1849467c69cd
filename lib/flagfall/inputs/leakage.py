"""Target leakage: the columns that are no default features, because they would tell a model the answer."""

from collections.abc import Sequence

from flagfall.inputs.columns import FileColumns
from flagfall.inputs.derived import DerivedColumns
from flagfall.inputs.layout import Layout


def leaking_columns(
    targets: Sequence[str], layout: Layout, files: FileColumns, derived: DerivedColumns
) -> dict[str, str]:
    """Find the columns that leak a target.

    They are the sources of a derived target, those that the layout knows of, and every derived column that
    uses one of these or the target. A source may well be harmless, but only the user can tell.

    Args:
        targets: The targets, under the input's own names.
        layout: The input's layout.
        files: The columns of its files.
        derived: Its derived columns.

    Returns:
        Each such column, with the reason.
    """
    target_sources = [name for name in _sources(targets, derived) if name not in targets]
    reasons = layout.leaking_columns([*targets, *target_sources])
    reasons |= dict.fromkeys(target_sources, "is a source of the target")

    derived_reasons = {}
    for name in derived.names:
        if name in targets or name in reasons:
            continue
        sources = [*_sources([name], derived), *files.needs(derived.file_columns([name]))]
        leaking = [source for source in sources if source in reasons]
        if any(source in targets for source in sources):
            derived_reasons[name] = "is derived from the target"
        elif leaking:
            derived_reasons[name] = f"is derived from {leaking[0]}, which {reasons[leaking[0]]}"
    return reasons | derived_reasons


def _sources(names: Sequence[str], derived: DerivedColumns) -> list[str]:
    return [derived.find(spelling) or spelling for spelling in derived.with_sources(names)]
