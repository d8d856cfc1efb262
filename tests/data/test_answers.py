import torch
from hypothesis import given
from hypothesis import strategies as st

from tceem_avalanche.data.answers import KeptAnswers

TRUTH = torch.arange(24.0).view(8, 3)


@given(
    batches=st.lists(st.lists(st.integers(0, 7), min_size=1, unique=True), min_size=1),
    room=st.sampled_from([TRUTH.nbytes - 1, TRUTH.nbytes]),
)
def test_each_row_is_computed_once_if_there_is_room(batches, room):
    kept, asked = KeptAnswers(room), []
    for rows in map(torch.tensor, batches):

        def compute(positions, rows=rows):
            asked.extend(rows[positions].tolist())
            return TRUTH[rows[positions]]

        assert torch.equal(kept.of("question", rows, len(TRUTH), compute), TRUTH[rows])
    wanted = [row for batch in batches for row in batch]
    assert asked == (list(dict.fromkeys(wanted)) if room == TRUTH.nbytes else wanted)
