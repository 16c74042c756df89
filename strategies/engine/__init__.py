"""What a method is made of. It deals in arrays and site names, and never in messages.

A method is a *plan*: a generator that yields *phases*, and is sent each one's last `State`. A phase
is two functions over that state, `request` and `update`. A request names a *step*, which runs at
the sites (the clients) and returns each one's `Part`.

Sites keep nothing, and neither plans nor phases keep anything that they cannot derive again from
the states. So a run resumes by running its plans again over the saved states.
"""

from strategies.engine.contract import Fit, Job, Newcomers, Part, Pick, common, personal
from strategies.engine.inputs import Inputs
from strategies.engine.lanes import together
from strategies.engine.plans import Phase, Plan, Replies, Request, State, ask
from strategies.engine.steps import Given, batch_step, declare, step

__all__ = [
    "Fit", "Given", "Inputs", "Job", "Newcomers", "Part", "Phase", "Pick", "Plan", "Replies",
    "Request", "State", "ask", "batch_step", "common", "declare", "personal", "step", "together",
]  # fmt: skip
