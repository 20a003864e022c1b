"""Records, their Avro schemas, the policy and `decide`."""
