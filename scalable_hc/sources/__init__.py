"""Where rows come from: sources, one schema for all their shards, pieces and filters."""
