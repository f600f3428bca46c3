"""What users run today. Each script is started as a process of its own."""
