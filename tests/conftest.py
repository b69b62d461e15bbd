import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `corpora/` and `htk/`."""
    if not os.environ.get("SPKID_SHARED"):
        pytest.skip("needs real speech: set SPKID_SHARED to the folder with corpora/ and htk/")
    return Path(os.environ["SPKID_SHARED"]).resolve()
