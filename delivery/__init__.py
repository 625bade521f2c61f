"""Getting a request to its upstream, as a relay call or as a job."""
