import { POD } from '../fields/pod.js';
import { error, type Finding } from '../findings.js';
import type { DraftPod } from '../types.js';
import type { Findings } from './common.js';
import { checkContainers } from './containers.js';
import { checkPodResources } from './resources.js';
import { checkSecurity } from './security.js';
import { checkValues } from './values.js';
import { checkVolumes } from './volumes.js';

const MAX_ANNOTATION_BYTES = 256 * 1024;
const MAX_HOSTNAME_LENGTH = 64;
const MAX_NAMESERVERS = 3;
const MAX_SEARCHES = 32;
const MAX_SEARCH_CHARACTERS = 2048;

/** What an API server would hold against creating a pod that has its defaults. */
export function validatePod(pod: DraftPod): Finding[] {
  return [
    ...checkValues(POD, pod),
    ...checkAnnotations(pod),
    ...checkDns(pod),
    ...checkHostname(pod),
    ...checkPodResources(pod),
    ...checkVolumes(pod),
    ...checkContainers(pod),
    ...checkSecurity(pod),
  ];
}

function* checkAnnotations({ metadata: { annotations = {} } }: DraftPod): Findings {
  const bytes = Object.entries(annotations)
    .flat()
    .reduce((sum, text) => sum + Buffer.byteLength(text), 0);
  if (bytes > MAX_ANNOTATION_BYTES)
    yield error(['metadata', 'annotations'], 'must be at most 256 KiB in all');
}

function* checkHostname({ spec }: DraftPod): Findings {
  if (spec.hostnameOverride === undefined) return;
  const path = ['spec', 'hostnameOverride'];
  for (const name of ['hostNetwork', 'setHostnameAsFQDN'] as const) {
    if (spec[name]) yield error(path, `cannot be set with ${name}`);
  }
  if (spec.hostnameOverride.length > MAX_HOSTNAME_LENGTH)
    yield error(path, `must be at most ${MAX_HOSTNAME_LENGTH} characters long`);
}

function* checkDns({ spec }: DraftPod): Findings {
  const path = ['spec', 'dnsConfig'];
  const { nameservers = [], searches = [] } = spec.dnsConfig ?? {};
  if (spec.dnsPolicy === 'None' && nameservers.length === 0) {
    yield error([...path, 'nameservers'], 'is required when dnsPolicy is None');
  }
  if (nameservers.length > MAX_NAMESERVERS) {
    yield error([...path, 'nameservers'], `may have at most ${MAX_NAMESERVERS} entries`);
  }
  if (searches.length > MAX_SEARCHES || searches.join(' ').length > MAX_SEARCH_CHARACTERS) {
    yield error(
      [...path, 'searches'],
      `may have at most ${MAX_SEARCHES} entries and ${MAX_SEARCH_CHARACTERS} characters`,
    );
  }
}
