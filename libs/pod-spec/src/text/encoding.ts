import { isUtf8 } from 'node:buffer';
import { MAX_MANIFEST_BYTES, TextError, TOO_LARGE } from './limits.js';

/** The text of a file, with no byte-order mark and with Unix line ends. */
export function decodeText(content: string | Uint8Array): string {
  if (Buffer.byteLength(content) > MAX_MANIFEST_BYTES) throw new TextError(TOO_LARGE);
  const decoded = typeof content === 'string' ? content : decodeBytes(content);
  // Files that were joined with `cat` have a mark at the start of each.
  const text = decoded.replace(/\r\n?/g, '\n').replace(/^\ufeff/gm, '');
  const control = text.search(/[^\t\n -\uffff]/);
  if (control >= 0) {
    throw new TextError(
      'has a control character, so it is not YAML or JSON text',
      lineAt(text, control),
    );
  }
  return text;
}

function decodeBytes(content: Uint8Array): string {
  const bytes = Buffer.from(content.buffer, content.byteOffset, content.byteLength);
  // Windows PowerShell writes UTF-16 for `kubectl get -o yaml > file`.
  const mark = bytes.length % 2 === 0 ? bytes.toString('hex', 0, 2) : '';
  if (mark === 'fffe') return bytes.toString('utf16le');
  if (mark === 'feff') return Buffer.from(bytes).swap16().toString('utf16le');
  const text = bytes.toString('utf8');
  if (isUtf8(bytes)) return text;
  throw new TextError(
    'is not UTF-8: save it in that encoding',
    lineAt(text, text.indexOf('\ufffd')),
  );
}

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf('\n'); at >= 0 && at < offset; at = text.indexOf('\n', at + 1)) line++;
  return line;
}
