"""From scores to decisions, for any model."""

from spkid_torch.calibration.base import Calibrator, Roster, check_rate
from spkid_torch.calibration.empirical import Empirical
from spkid_torch.calibration.parametric import Parametric

__all__ = ["Calibrator", "Empirical", "Parametric", "Roster", "check_rate"]
