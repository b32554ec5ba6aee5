"""Tables, migrations, job state changes, queries and the artifact store."""
