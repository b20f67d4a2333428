import { type Entry, type Place, readEntries } from './entries.js';
import { isRecord } from './fields/shape.js';
import { type Diagnostic, error, formatDiagnostic, isError, quote } from './findings.js';
import { isIdleHook } from './objects/helm.js';
import type { ManifestObject } from './objects/types.js';
import { fullName } from './pod-facts.js';
import { readStaticPod } from './read-pod.js';
import type { Origin } from './static-pod.js';
import type { Pod } from './types.js';
import { equivalentPod, pathInWorkload } from './workloads.js';

const MAX_DIAGNOSTICS = 50;

/** It has no pods or objects if there is any error: a file is taken whole or not at all. */
export interface Manifest {
  pods: Pod[];
  /** Of the other kinds. Only a standalone node has any. */
  objects: ManifestObject[];
  /** In the file's order. */
  diagnostics: Diagnostic[];
  /** For each workload that a cluster's node refuses: its Pod, and what would be said about that. */
  equivalents: { pod: object; diagnostics: Diagnostic[] }[];
  /** For findings about a pod or object that only the whole directory shows. */
  places: Map<object, Place>;
}

/** Reads a file as a cluster's node does, for its static pods. Bad input gives diagnostics, and never throws. */
export function readManifest(content: string | Uint8Array, origin: Origin): Manifest {
  const { entries, diagnostics } = readEntries(content, origin.file);
  const manifest = emptyManifest(diagnostics);
  const others = entries.filter(({ value }) => isOtherObject(value));
  // The kubelet runs a Pod that has its Service in the same file, so that must not be an error.
  const severity = others.length === entries.length ? 'error' : 'warning';
  for (const { value, place } of others) {
    const workload = value as Record<string, unknown> & { kind: string };
    const pod = equivalentPod(workload);
    const mend = pod ? '; `caulk validate --cluster` prints the equivalent Pod' : '';
    const message = `only a Pod can run from a file on a cluster's node, not a ${quote(workload.kind)}${mend}`;
    diagnostics.push(place({ severity, path: ['kind'], message }));
    if (!pod) continue;
    const found = readStaticPod(pod, origin, false).findings.map((each) =>
      place({ ...each, path: pathInWorkload(each.path) }),
    );
    manifest.equivalents.push({ pod, diagnostics: abridge(found) });
  }
  addPods(
    manifest,
    entries.filter((each) => !others.includes(each)),
    origin,
    false,
  );
  return wholeOrNothing(manifest);
}

/** The same for a node with no cluster, where a file may hold an app's other objects too. */
export async function readStandaloneManifest(
  content: string | Uint8Array,
  origin: Origin,
): Promise<Manifest> {
  const { entries, diagnostics } = readEntries(content, origin.file);
  const manifest = emptyManifest(diagnostics);
  addPods(manifest, entries.filter(isPlainPod), origin, true);
  const others = entries.filter((each) => !isPlainPod(each));
  // A node that has only Pods never loads the other kinds.
  if (others.length > 0) (await import('./objects/read.js')).addObjects(manifest, others);
  return wholeOrNothing(manifest);
}

/** The one pod in a manifest, given as text or as an object. Throws if there is an error. */
export function podFromManifest(
  manifest: string | object,
  nodeName = 'node',
  file = 'pod.yaml',
): Pod {
  const text = typeof manifest === 'string' ? manifest : JSON.stringify(manifest);
  const {
    pods: [pod],
    diagnostics,
  } = readManifest(text, { file, nodeName, seenAt: new Date() });
  if (!pod) throw new Error(diagnostics.map(formatDiagnostic).join('\n'));
  return pod;
}

export function emptyManifest(diagnostics: Diagnostic[]): Manifest {
  return { pods: [], objects: [], diagnostics, equivalents: [], places: new Map() };
}

function wholeOrNothing(manifest: Manifest): Manifest {
  const refused = manifest.diagnostics.some(isError) && { pods: [], objects: [] };
  return { ...manifest, ...refused, diagnostics: abridge(manifest.diagnostics) };
}

function addPods(
  { pods, diagnostics, places }: Manifest,
  entries: Entry[],
  origin: Origin,
  standalone: boolean,
): void {
  const taken = new Set<string>();
  for (const { value, place } of entries) {
    const { pod, findings } = readStaticPod(value, origin, standalone);
    for (const finding of findings) diagnostics.push(place(finding));
    if (!pod) continue;
    const keys = { name: fullName(pod), uid: pod.metadata.uid };
    const [field] = Object.entries(keys).find(([, key]) => taken.has(key)) ?? [];
    if (field)
      diagnostics.push(place(error(['metadata', field], 'is that of an earlier pod in this file')));
    taken.add(keys.name).add(keys.uid);
    pods.push(pod);
    places.set(pod, place);
  }
}

/** Whole enough to be another kind of object, rather than a Pod with a slip in it. */
function isOtherObject(value: unknown): boolean {
  if (!isRecord(value) || typeof value.kind !== 'string' || !isRecord(value.metadata)) return false;
  return value.kind !== 'Pod' && !(isRecord(value.spec) && 'containers' in value.spec);
}

/** What names no kind is taken for a Pod, to be told what it lacks. */
function isPlainPod({ value }: Entry): boolean {
  if (!isRecord(value) || typeof value.kind !== 'string') return true;
  return value.kind === 'Pod' && !isIdleHook(value);
}

/** Errors are kept before warnings, so that what is left still says why a file is refused. */
function abridge(all: Diagnostic[]): Diagnostic[] {
  const ranked = [...all.filter(isError), ...all.filter((each) => !isError(each))];
  const kept = ranked.slice(0, MAX_DIAGNOSTICS).sort((a, b) => (a.line ?? 0) - (b.line ?? 0));
  const next = ranked[MAX_DIAGNOSTICS];
  if (!next) return kept;
  return [
    ...kept,
    {
      severity: next.severity,
      file: next.file,
      message: `and ${all.length - MAX_DIAGNOSTICS} more`,
    },
  ];
}
