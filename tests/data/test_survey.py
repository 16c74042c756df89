"""Summaries add up to that of all rows, in the clear and as a secure sum."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.formats.frames import from_columns
from data.schema.features import summarise_column
from data.schema.moments import Moments
from data.schema.summaries import ArraySummary, TargetSummary
from data.schema.survey import Survey
from data.tables.stacked import Stacked
from strategies.engine import Job, Request
from strategies.engine.plans import Replies, State
from strategies.privacy.survey import as_sums, summed_survey
from strategies.settings import Settings
from strategies.shared.column_survey import summarise

KINDS = {"age": "number", "ward": "category", "note": "text", "scan": "vector"}
ROW = st.fixed_dictionaries(
    {
        "age": st.floats(-1e6, 1e6),
        "ward": st.sampled_from(["east", "west", "Aa", "aa", "東", ""]),
        "note": st.sampled_from(["fever cough", "rash", ""]),
        "scan": st.lists(st.floats(-9, 9), min_size=12, max_size=12),
    }
)


def survey_of(rows):
    stack = Stacked.of([from_columns({name: [row[name] for row in rows] for name in KINDS}, "")])
    training = np.ones(len(rows), bool)
    columns = {k: summarise_column(kind, stack, k, training)[0] for k, kind in KINDS.items()}
    return Survey(rows=len(rows), columns=columns)


def securely_summed(surveys):
    """Carry out the survey's two exchanges, with the sites' parts added in the clear."""
    job = Job(Settings.load({}), None, ())
    plan = summed_survey(job, Request(summarise, options={"kinds": KINDS}))
    state = None
    try:
        while phase := plan.send(state):
            parts = [as_sums(x.as_note(), phase.request(State()), 0).sums for x in surveys]
            sums = {name: sum(part[name] for part in parts) for name in parts[0]}
            state = phase.update(State(), Replies(np.arange(len(parts)), {}, sums, []))
    except StopIteration as end:
        return end.value


def assert_close(first, second, *skipped):
    for name, value in first:
        if name == "moments":
            np.testing.assert_allclose(value, second.moments, rtol=1e-9, atol=1e-6)
        elif name not in skipped:
            assert value == getattr(second, name), name


@given(st.lists(st.lists(ROW, min_size=1, max_size=5), min_size=1, max_size=4))
def test_a_total_is_the_summary_of_all_rows_and_so_is_a_secure_sum(sites):
    surveys = [survey_of(rows) for rows in sites]
    whole, secure = survey_of([row for rows in sites for row in rows]), securely_summed(surveys)
    assert (secure.sites, secure.rows) == (len(sites), whole.rows)
    for name, summary in whole.columns.items():
        total = summary.total([survey.columns[name] for survey in surveys])
        assert_close(total, secure.columns[name])
        # Which spellings are one level depends on whether a single site uses both.
        assert_close(total, summary, "sites", "distinct", "levels")


def test_a_field_that_one_site_lacks_is_not_in_the_total():
    moments = Moments(3, 1.0, 2.0)
    few = TargetSummary(rows=3, labels=("0", "2"), moments=moments)
    many = TargetSummary(rows=3, moments=moments)
    secure = securely_summed([Survey(rows=3, target=x) for x in (few, many)]).target
    assert secure.model_dump() == TargetSummary.total([few, many]).model_dump()
    assert (secure.labels, secure.moments) == (None, (6, 1, 4))


def test_arrays_of_different_shapes_cannot_be_added():
    surveys = [Survey(columns={"scan": ArraySummary(shape=(width,))}) for width in (2, 3)]
    with pytest.raises(FedkinError, match="Give all sites the same"):
        securely_summed(surveys)


@given(st.lists(ROW, min_size=1, max_size=3))
def test_a_note_gives_the_survey_back(rows):
    survey = survey_of(rows)
    assert Survey.from_note(survey.as_note(), KINDS) == survey
