"""`pooled`, `mixed` and `fedavg` for secure sums, under which no site sends anything of its own."""
