"""The checks that other tests rely on do check, or the run's summary says that they could not."""

import jsonschema
import pytest

from tests.support.checks import check_schema
from tests.support.wire import SHARED


@pytest.mark.skipif(
    not SHARED.is_dir(),
    reason="RESPGATE_SHARED is not set, so no test checks the Open Responses schema",
)
def test_the_schema_check_rejects_a_malformed_event():
    event = {"type": "response.output_item.added", "sequence_number": 0, "item": None}
    check_schema(event | {"output_index": 0})
    with pytest.raises(jsonschema.ValidationError, match="output_index"):
        check_schema(event)
