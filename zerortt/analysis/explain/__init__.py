"""Why a host got its verdicts, in sentences made from what is stored."""
