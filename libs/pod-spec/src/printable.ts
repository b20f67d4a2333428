/** Escapes what a terminal would obey or hide, so that a user's or plugin's text stays text. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\u00a0\u2028\u2029]/gu, (character) => {
    if (character === '\n') return '\\n';
    // By UTF-16 unit, so that JSON stays JSON.
    return character.replace(
      /[^]/g,
      (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`,
    );
  });
}
