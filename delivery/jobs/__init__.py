"""Jobs: stored in PostgreSQL, and delivered at least once by Celery workers.

In:   views, batches -> submission -> store -> wake
Out:  tasks -> worker -> dispatcher -> courier -> results
Care: sweep, recovery, regrouping; queries and api show them.
"""
