from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from flagfall.engine.merge_tree import MergeTree, cut


def bracket(left, right):
    return left, right


def halved(items):
    """The oracle: the tree's shape, as nested pairs."""
    if len(items) == 1:
        return items[0]
    return halved(items[: len(items) // 2]), halved(items[len(items) // 2 :])


@given(st.data(), st.integers(1, 200), st.integers(2, 5))
def test_the_merge_order_is_the_same_however_the_items_are_shared_out(data, size, fan_in):
    tree = MergeTree(size, bracket)
    bounds = sorted(data.draw(st.sets(st.integers(0, size))) | {0, size})
    parts = [(range(*pair), tree.subtotals(range(*pair), range(*pair))) for pair in pairwise(bounds)]
    while len(parts) > 1:
        groups = [parts[start : start + fan_in] for start in range(0, len(parts), fan_in)]
        covered = [range(group[0][0].start, group[-1][0].stop) for group in groups]
        parts = [
            (indices, tree.joined(indices, *(subtotals for _, subtotals in group)))
            for indices, group in zip(covered, groups, strict=True)
        ]
    expected = halved(list(range(size)))
    assert parts[0][1].by_subtree == {range(size): expected}
    assert tree.total(range(size)) == expected


@given(st.integers(1, 500), st.data())
def test_cuts_cover_the_items_evenly_and_a_power_of_two_gives_whole_subtrees(size, data):
    count = data.draw(st.integers(1, size))
    parts = cut(range(size), count)
    assert [index for part in parts for index in part] == list(range(size))
    assert len(parts) == count
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    if count.bit_count() == 1:
        assert all(len(MergeTree(size, bracket).subtotals(part, part).by_subtree) == 1 for part in parts)
