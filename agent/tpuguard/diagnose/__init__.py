"""Was it the vBAR race? Nothing here changes anything.

Entries come from saved logs, or `live` fetches them. A `case` keeps the signs in them, `crashes` and `nodes`
group those, and `verdict` judges each node. `report` and `render` show the result.
"""
