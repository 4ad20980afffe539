"""Why a job failed.

A `survey` comes `from_cluster`, `from_logs` or from a `bundle`. All that follows is pure. `facts` reduces it
to signs from the table in `causes`. `judgement` splits those into `attempts` and incidents, and `reasoning`
explains each. `report` takes the verdict from the finding that matters most.
"""
