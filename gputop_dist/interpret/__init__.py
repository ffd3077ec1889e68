"""From one rank's samples to its RankState. All that is known of backends, frames and error texts
is here, in tables. The probes use the same tables to reduce what they read. No I/O."""
