from unittest.mock import patch

import pytest

from zerortt.analysis.figures import STYLE


@pytest.fixture(scope="module", autouse=True)
def draft_figures():
    """Each bundle draws a whole report. No test here looks at a picture, so they are small and embed no font."""
    with patch.dict(STYLE, {"savefig.dpi": 30, "pdf.fonttype": 3}):
        yield
