# No curves are kept.
