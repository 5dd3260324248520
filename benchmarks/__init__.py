"""Timing, baselines, reports, and the recipes behind the published figures."""
