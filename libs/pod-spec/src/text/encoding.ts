import { isUtf8 } from 'node:buffer';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { MAX_MANIFEST_BYTES, TextError, TOO_LARGE } from './limits.js';

/** The text of a file, with no byte-order mark and with Unix line ends. */
export function decodeText(content: string | Uint8Array): string {
  if (Buffer.byteLength(content) > MAX_MANIFEST_BYTES) throw new TextError(TOO_LARGE);
  const decoded = typeof content === 'string' ? content : decodeBytes(content);
  // Files that were joined with `cat` have a mark at the start of each.
  const text = decoded.replace(/\r\n?/g, '\n').replace(/^\ufeff/gm, '');
  if (typeof content !== 'string' && text.includes('\ufffd') && !isUtf8(content)) {
    const line = lineAt(text, text.indexOf('\ufffd'));
    throw new TextError('is not UTF-8: save it in that encoding', line);
  }
  const control = text.search(/[^\t\n -\uffff]/);
  if (control >= 0) {
    throw new TextError(
      'has a control character, so it is not YAML or JSON text',
      lineAt(text, control),
    );
  }
  return text;
}

/** UTF-8, or what a byte-order mark names: PowerShell writes UTF-16 for `kubectl get … > file`. */
export function decodeBytes(bytes: Uint8Array): string {
  return legacyHookDecode(bytes);
}

/** What copying from a web page does to a line, if it has. */
export function pasteDamage(line: string): string | undefined {
  if (/^\s*(```|~~~)/.test(line)) return 'has a Markdown fence: remove it';
  if (line.includes('\u00a0')) return 'has a no-break space: replace it with a plain one';
  return undefined;
}

/** The text of a config file. Outside a comment, paste damage could only be misread. */
export function readSettingsText(bytes: Uint8Array): string {
  const text = decodeText(bytes);
  for (const [index, line] of text.split('\n').entries()) {
    const damage = pasteDamage(line.replace(/(^|[ \t])#.*/, ''));
    if (damage) throw new TextError(damage, index + 1);
  }
  return text;
}

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf('\n'); at >= 0 && at < offset; at = text.indexOf('\n', at + 1)) line++;
  return line;
}
