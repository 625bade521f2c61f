"""From a message to a result: tasks, worker, dispatcher, deliveries, courier, recorder."""
