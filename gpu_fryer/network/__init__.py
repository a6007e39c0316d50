"""`gpu-fryer network`: the nodes meet at rank 0, which pairs them to test each rail."""
