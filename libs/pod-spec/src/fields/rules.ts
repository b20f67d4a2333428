import { isIP } from 'node:net';
import type { Rule } from './shape.js';

const LABEL = '[a-z0-9]([-a-z0-9]*[a-z0-9])?';
const NAME_PART = '[A-Za-z0-9]([-\\w.]*[A-Za-z0-9])?';
const SYSCTL_PART = '[a-z0-9]([-_a-z0-9]*[a-z0-9])?';
const SEARCH_PART = '_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?';

function matching(pattern: string, maxLength: number, described: string): Rule<string> {
  const whole = new RegExp(`^(${pattern})$`);
  return (value) => {
    if (value.length > maxLength) return `must be at most ${maxLength} characters long`;
    return whole.test(value) ? undefined : `must be ${described}`;
  };
}

export const dnsLabel = matching(
  LABEL,
  63,
  'lower-case letters, digits and "-", with a letter or digit at each end',
);

export const dnsSubdomain = matching(
  `${LABEL}(\\.${LABEL})*`,
  253,
  'lower-case letters, digits, "-" and ".", with a letter or digit at each end',
);

export const searchDomain = matching(
  `\\.|${SEARCH_PART}(\\.${SEARCH_PART})*\\.?`,
  254,
  'a domain name in lower case',
);

const namePart = matching(
  NAME_PART,
  63,
  'letters, digits, "-", "_" and ".", with a letter or digit at each end',
);

export const labelValue: Rule<string> = (value) => (value === '' ? undefined : namePart(value));

export const qualifiedName: Rule<string> = (value) => {
  const slash = value.indexOf('/');
  const badPrefix = slash < 0 ? undefined : dnsSubdomain(value.slice(0, slash));
  return badPrefix ? `has a prefix that ${badPrefix}` : namePart(value.slice(slash + 1));
};

export const annotationKey: Rule<string> = (value) => qualifiedName(value.toLowerCase());

/** Stricter than Kubernetes, because it becomes part of directory and cgroup names. */
export const uid = matching('[A-Za-z0-9][-A-Za-z0-9]*', 128, 'letters, digits and "-"');

export const portName = matching(
  '(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*',
  15,
  'a name of lower-case letters, digits and single "-", with at least one letter',
);

export const sysctlName = matching(
  `(${SYSCTL_PART}[./])*${SYSCTL_PART}`,
  253,
  'a sysctl name, such as net.ipv4.tcp_syncookies',
);

export const envName = matching('[ -<>-~]+', Infinity, 'printable ASCII without "="');

export const headerName = matching('[-A-Za-z0-9]+', Infinity, 'letters, digits and "-"');

export const ipAddress: Rule<string> = (value) =>
  isIP(value) === 0 || value.includes('%') ? 'must be an IP address' : undefined;

/** For text that is written into a line of a file such as resolv.conf. */
export const oneWord: Rule<string> = (value) =>
  /[\s\p{Cc}]/u.test(value) ? 'must not contain spaces or line breaks' : undefined;

export const noBacksteps: Rule<string> = (value) =>
  value.split('/').includes('..') ? 'must not contain ".."' : undefined;

export const absolutePath: Rule<string> = (value) =>
  value.startsWith('/') ? undefined : 'must be an absolute path';

export const descendingPath: Rule<string> = (value) =>
  value.startsWith('/') ? 'must be a relative path' : noBacksteps(value);

/** Names that start with `..` are kept for the volume's own bookkeeping. */
export const volumeFilePath: Rule<string> = (value) =>
  descendingPath(value) ?? (value.startsWith('..') ? 'must not start with ".."' : undefined);

export const trimmed: Rule<string> = (value) =>
  value.trim() === value ? undefined : 'must not start or end with a space';

export const containerResource: Rule<string> = (value) => {
  if (value.includes('/')) return qualifiedName(value);
  return /^(cpu|memory|ephemeral-storage|hugepages-\d+[KMGT]?i?)$/.test(value)
    ? undefined
    : 'must be cpu, memory, ephemeral-storage, hugepages-SIZE or a name with a domain, such as example.com/gpu';
};

export const selectableResource: Rule<string> = (value) =>
  /^(limits|requests)\.(cpu|memory|ephemeral-storage|hugepages-\d+[KMGT]?i?)$/.test(value)
    ? undefined
    : 'must be "limits." or "requests.", then cpu, memory, ephemeral-storage or hugepages-SIZE';

/** The paths that a `fieldRef` may name: these, a pod's identity, or one label or annotation. */
export function fieldPath(...others: string[]): Rule<string> {
  const paths = ['metadata.name', 'metadata.namespace', 'metadata.uid', ...others];
  return (value) => {
    const [, group, key = ''] = /^metadata\.(labels|annotations)\['(.*)'\]$/.exec(value) ?? [];
    if (group) {
      const problem = group === 'labels' ? qualifiedName(key) : annotationKey(key);
      return problem && `has a key that ${problem}`;
    }
    return paths.includes(value)
      ? undefined
      : `must be one of ${paths.join(', ')}, metadata.labels['KEY'], metadata.annotations['KEY']`;
  };
}

export const signalName = matching(
  'SIG(ABRT|ALRM|BUS|CH?LD|CONT|FPE|HUP|ILL|INT|IOT?|KILL|PIPE|POLL|PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS|TERM|TRAP|TSTP|TTIN|TTOU|URG|USR[12]|VTALRM|WINCH|XCPU|XFSZ|RTMIN(\\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)',
  Infinity,
  "a signal's name, such as SIGQUIT",
);

export const podResource = matching(
  'cpu|memory|hugepages-\\d+[KMGT]?i?',
  Infinity,
  'cpu, memory or hugepages-SIZE: set others on a container',
);

/** A key of a ConfigMap or Secret, which may become a file's name. */
export const configKey = matching(
  '(?!\\.$|\\.\\.)[-.\\w]+',
  253,
  'letters, digits, "-", "_" and ".", and not start with ".."',
);
