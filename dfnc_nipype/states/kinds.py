"""Each ``--clustering``."""

from dfnc_nipype.states.base import StateModel
from dfnc_nipype.states.conventional import Conventional
from dfnc_nipype.states.two_step import TwoStep

STATE_MODELS: dict[str, type[StateModel]] = {"two-step": TwoStep, "conventional": Conventional}
