"""From scores to decisions, for any model."""

from spkid_torch.calibration.base import TYPICAL_SECONDS, Calibrator, Roster, check_rate
from spkid_torch.calibration.empirical import Empirical
from spkid_torch.calibration.fitted import Fitted

__all__ = ["TYPICAL_SECONDS", "Calibrator", "Empirical", "Fitted", "Roster", "check_rate"]
