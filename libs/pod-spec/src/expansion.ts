import type { Container } from './types.js';

/** The kernel starts no program with a longer argument or variable (on 4 KiB pages). */
const MAX_VALUE_LENGTH = 128 * 1024;

/** Kubernetes' `$(NAME)`: one pass, `$$` is `$`, and an unknown name stays as written. */
export function expand(text: string, lookUp: (name: string) => string | undefined): string {
  const lastClose = text.lastIndexOf(')');
  let result = '';
  let from = 0;
  for (let at = text.indexOf('$'); at >= 0; at = text.indexOf('$', from)) {
    result += text.slice(from, at);
    if (text[at + 1] === '(' && at < lastClose) {
      from = text.indexOf(')', at) + 1;
      result += lookUp(text.slice(at + 2, from - 1)) ?? text.slice(at, from);
    } else {
      result += '$';
      from = at + (text[at + 1] === '$' ? 2 : 1);
    }
    if (result.length > MAX_VALUE_LENGTH) break;
  }
  result += text.slice(from);
  if (result.length > MAX_VALUE_LENGTH) {
    throw new Error('a variable or argument is longer than the 128 KiB that Linux allows');
  }
  return result;
}

/** As under the kubelet, a variable stands for its `value` as written, and `valueFrom` for nothing. */
export function probeCommand({ env = [] }: Container, command: readonly string[] = []): string[] {
  const values = new Map(env.map(({ name, value = '' }) => [name, value]));
  return command.map((word) => expand(word, (name) => values.get(name)));
}
