"""Defines the themes, and converts a theme's colors to Rich styles."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rich.style import Style
from textual.color import Color, ColorParseError
from textual.theme import Theme

from pliant.protocol.errors import Invalid

if TYPE_CHECKING:
    from textual.app import App

    from pliant.protocol.requests.extensions import ThemeSpec
    from pliant.protocol.widgets import Tone

_DARK_COLORS = {
    "primary": "#7cb7ff",
    "secondary": "#c5a3ff",
    "accent": "#5fd7c0",
    "foreground": "#dde2ea",
    "background": "#14171d",
    "surface": "#1e222b",
    "panel": "#282e3a",
    "success": "#8fd68a",
    "warning": "#f0c36d",
    "error": "#ff8585",
}
_LIGHT_COLORS = {
    "primary": "#1a5fc4",
    "secondary": "#7a3fc0",
    "accent": "#08766a",
    "foreground": "#22272f",
    "background": "#fcfcfa",
    "surface": "#f0f1f0",
    "panel": "#e3e6e8",
    "success": "#22752c",
    "warning": "#8f5c00",
    "error": "#c22a34",
}
# Color indexes as (light, dark). Rounding a faint tint to 256 colors would give gray.
_TINTS_FOR_256_COLORS = {
    "accent": (152, 23),
    "primary": (153, 24),
    "warning": (222, 58),
    "success": (194, 22),
    "error": (224, 52),
}


class Palette:
    """Styles by role. There is one instance for each theme, so it can be a cache key."""

    def __init__(self, colors: dict[str, str], dark: bool, true_color: bool = True) -> None:
        parsed_colors = {role: Color.parse(value) for role, value in colors.items()}
        background, foreground = parsed_colors["background"], parsed_colors["foreground"]
        # ANSI colors cannot be blended, so text attributes replace shades and tints.
        can_blend = background.ansi is None

        def make_foreground(role: str) -> Style:
            return Style(color=parsed_colors[role].rich_color)

        def make_shade(amount: float) -> Style:
            return (
                Style(color=background.blend(foreground, amount).rich_color)
                if can_blend
                else Style(dim=True)
            )

        def make_tint(role: str, amount: float, fallback: str = "none") -> Style:
            if not can_blend:
                return Style.parse(fallback)
            if not true_color and role in _TINTS_FOR_256_COLORS:
                return Style(bgcolor=f"color({_TINTS_FOR_256_COLORS[role][dark]})")
            return Style(bgcolor=background.blend(parsed_colors[role], amount).rich_color)

        self.dark = dark
        self.base = Style(color=foreground.rich_color, bgcolor=background.rich_color)
        self.text = make_foreground("foreground")
        self.bold = self.text + Style(bold=True)
        self.dim, self.border = make_shade(0.62), make_shade(0.26)
        self.accent, self.secondary = make_foreground("accent"), make_foreground("secondary")
        self.ok = make_foreground("success")
        self.warn = make_foreground("warning")
        self.error = make_foreground("error")
        self.info = make_foreground("primary")
        self.heading = self.accent + Style(bold=True)
        # Backgrounds, to add to any of the above.
        self.panel = make_tint("foreground", 0.055)
        self.cursor = make_tint("accent", 0.22, "reverse")
        self.selection = make_tint("primary", 0.35, "reverse")
        self.match = make_tint("warning", 0.4, "reverse bold")
        self.added, self.removed = make_tint("success", 0.15), make_tint("error", 0.15)
        self.caret = self.text + Style(reverse=True)

    def get_tone_style(self, tone: Tone | None) -> Style:
        style: Style = getattr(self, tone or "text")
        return style


def get_palette(app: App[Any]) -> Palette:
    """Return the palette of the current theme of `app`."""
    theme = app.current_theme
    values = tuple(getattr(theme, role) for role in _DARK_COLORS)
    return _build_palette(values, theme.dark, app.no_color, app.console.color_system != "256")


@lru_cache(maxsize=64)
def _build_palette(
    values: tuple[str | None, ...], dark: bool, no_color: bool, true_color: bool
) -> Palette:
    if no_color:
        return Palette(dict.fromkeys(_DARK_COLORS, "ansi_default"), dark)
    overrides = {role: value for role, value in zip(_DARK_COLORS, values, strict=True) if value}
    return Palette((_DARK_COLORS if dark else _LIGHT_COLORS) | overrides, dark, true_color)


def get_default_palette(dark: bool = True) -> Palette:
    return _build_palette((None,) * len(_DARK_COLORS), dark, False, True)


def create_theme(name: str, dark: bool, colors: dict[str, str]) -> Theme:
    """Create a theme from the default dark or light colors, overridden by `colors`."""
    fields: dict[str, Any] = (_DARK_COLORS if dark else _LIGHT_COLORS) | colors
    return Theme(name, dark=dark, **fields)


def create_extension_theme(spec: ThemeSpec) -> Theme:
    """Create the theme that `spec` describes. Raises `Invalid` for an unknown role or color."""
    for role, value in spec.colors.items():
        if role not in _DARK_COLORS:
            raise Invalid(
                f"Theme {spec.name} has no colour {role!r}. Use {', '.join(_DARK_COLORS)}."
            )
        try:
            Color.parse(value)
        except ColorParseError:
            raise Invalid(f"Theme {spec.name}: {value!r} is no colour. Write #rrggbb.") from None
    return create_theme(spec.name, spec.dark, spec.colors)


def set_up_themes(app: App[Any], theme_name: str = "", dark_terminal: bool = True) -> None:
    """Register the built-in themes, and select `theme_name` or else the terminal's default."""
    app.register_theme(create_theme("dark", True, {}))
    app.register_theme(create_theme("light", False, {}))
    default_name = "dark" if dark_terminal else "light"
    if app.no_color:
        app.theme = f"ansi-{default_name}"
    else:
        app.theme = theme_name if theme_name in app.available_themes else default_name
