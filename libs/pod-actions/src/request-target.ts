/** What Go's net/url leaves as it is, in a path that it escapes and in one that is already valid. */
const TO_ESCAPE = /[^\w.~$&+,/:;=@-]/g;
const VALID_PATH = /^[\w.~$&+,/:;=@!'()*[\]%-]*$/;
const PARTS = /^(?:(?:[a-z][a-z\d+.-]*:)?\/\/(?!\/)([^/?#]*))?([^?#]*)(\?[^#]*)?/i;

/** `bytes` has one character for each. */
function escaped(bytes: string): string {
  return bytes.replace(
    TO_ESCAPE,
    (byte) => `%${Buffer.from(byte, 'latin1').toString('hex').toUpperCase()}`,
  );
}

/**
 * What the kubelet asks for, given a probe's `path`. It keeps dot segments and the query as they
 * are, drops any host, and takes what is not a URL for a plain path.
 */
export function requestTarget(given = ''): string {
  const text = Buffer.from(given).toString('latin1');
  const [, host = '', path = '', query = ''] = PARTS.exec(text) ?? [];
  const rooted = (each: string): string => (each.startsWith('/') ? each : `/${each}`);
  const isUrl =
    !/[^ -~\x80-\xff]/.test(text) && !/%(?![\da-f]{2})/i.test(path) && !host.includes(' ');
  if (!isUrl) return rooted(escaped(text));
  const decoded = path.replace(/%(..)/g, (_, hex: string) =>
    String.fromCharCode(parseInt(hex, 16)),
  );
  return rooted(VALID_PATH.test(path) ? path : escaped(decoded)) + query;
}
