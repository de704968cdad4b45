"""Controllers, which change `AppState` and the layout in response to input and events."""
