"""Input controls that render themselves as rows. They are not Textual widgets."""
