"""Where the cache's bytes come from: the Hub, a bundle, or another rank."""
