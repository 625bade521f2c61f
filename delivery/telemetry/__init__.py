"""What Relay counts about itself.

Each process counts in its `meter`, which adds to the totals in Redis once a second. `readings`
reads them back for the dashboard, and `metrics` for Prometheus.
"""
