import { decodePod } from './decode.js';
import { withDefaults } from './defaults.js';
import { isRecord } from './fields/shape.js';
import {
  type Diagnostic,
  error,
  type FieldPath,
  type Finding,
  formatDiagnostic,
  formatPath,
  isError,
  quote,
} from './findings.js';
import { fullName } from './pod-facts.js';
import { checkStatic, type Origin, toStaticPod, withoutInjectedToken } from './static-pod.js';
import { checkSupport } from './support.js';
import { readDocuments, type SourceDocument, type SourceFile } from './text/documents.js';
import { TextError } from './text/limits.js';
import type { Pod } from './types.js';
import { validatePod } from './validation/index.js';
import { equivalentPod, pathInWorkload } from './workloads.js';

const MAX_DIAGNOSTICS = 50;

export interface Manifest {
  /** None if there is any error: a file is taken whole or not at all. */
  pods: Pod[];
  /** In the file's order. */
  diagnostics: Diagnostic[];
  /** For each DaemonSet, Deployment or the like: its Pod, and what would be said about that. */
  equivalents: { pod: object; diagnostics: Diagnostic[] }[];
}

/** One object of a file: a document, or an item of a List. */
interface Entry {
  value: unknown;
  place: (finding: Finding) => Diagnostic;
}

/** Reads the static pods in a file. Bad input never throws: it gives diagnostics. */
export function readManifest(content: string | Uint8Array, origin: Origin): Manifest {
  const { file } = origin;
  const refuse = (message: string, line?: number): Manifest => ({
    pods: [],
    diagnostics: [{ severity: 'error', file, line, message }],
    equivalents: [],
  });
  let source: SourceFile;
  try {
    source = readDocuments(content);
  } catch (thrown) {
    if (!(thrown instanceof TextError)) throw thrown;
    return refuse(thrown.message, thrown.line);
  }
  const entries = source.documents.flatMap((document) => entriesOf(document, file));
  if (entries.length === 0) return refuse('holds no pod; to stop its pods, remove the file');

  const { pods, diagnostics, equivalents } = readEntries(entries, origin);
  for (const { key, line } of source.repeatedKeys) {
    diagnostics.push({
      severity: 'warning',
      file,
      line,
      message: `${quote(key)} is given again, and this value replaces the earlier one`,
    });
  }
  return {
    pods: diagnostics.some(isError) ? [] : pods,
    diagnostics: abridge(diagnostics),
    equivalents,
  };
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

function entriesOf({ value, lineOf }: SourceDocument, file: string): Entry[] {
  const entry = (item: unknown, prefix: FieldPath): Entry => ({
    value: item,
    place: ({ severity, path, message }) => {
      const whole = [...prefix, ...path];
      return { severity, file, line: lineOf(whole), field: formatPath(whole), message };
    },
  });
  if (Array.isArray(value)) return value.map((item, index) => entry(item, [index]));
  if (!isRecord(value) || (value.kind !== 'List' && value.kind !== 'PodList'))
    return [entry(value, [])];
  // The items of a typed list, as an API server sends it, do not repeat their kind.
  const implied = value.kind === 'PodList' ? { apiVersion: 'v1', kind: 'Pod' } : {};
  return (Array.isArray(value.items) ? value.items : []).map((item: unknown, index) =>
    entry(isRecord(item) ? { ...implied, ...item } : item, ['items', index]),
  );
}

function readEntries(entries: Entry[], origin: Origin): Manifest {
  const { pods, diagnostics, equivalents }: Manifest = {
    pods: [],
    diagnostics: [],
    equivalents: [],
  };
  // The kubelet runs a Pod that has its Service in the same file, so that must not be an error.
  const severity = entries.every(({ value }) => isOtherObject(value)) ? 'error' : 'warning';
  const taken = new Set<string>();
  for (const { value, place } of entries) {
    if (isOtherObject(value)) {
      const pod = equivalentPod(value);
      const mend = pod ? '; `caulk validate` prints the equivalent Pod' : '';
      diagnostics.push(
        place({
          severity,
          path: ['kind'],
          message: `only a Pod can run from a file, not a ${quote(value.kind)}${mend}`,
        }),
      );
      if (!pod) continue;
      const found = readPod(pod, origin).findings.map((each) =>
        place({ ...each, path: pathInWorkload(each.path) }),
      );
      equivalents.push({ pod, diagnostics: abridge(found) });
      continue;
    }
    const { pod, findings } = readPod(value, origin);
    for (const finding of findings) diagnostics.push(place(finding));
    if (!pod) continue;
    for (const [field, key] of [
      ['name', fullName(pod)],
      ['uid', pod.metadata.uid],
    ] as const) {
      if (taken.has(key)) {
        diagnostics.push(
          place(error(['metadata', field], 'is that of an earlier pod in this file')),
        );
        break;
      }
      taken.add(key);
    }
    pods.push(pod);
  }
  return { pods, diagnostics, equivalents };
}

/** Whole enough to be another kind of object, rather than a Pod with a slip in it. */
function isOtherObject(value: unknown): value is Record<string, unknown> & { kind: string } {
  if (!isRecord(value) || typeof value.kind !== 'string' || !isRecord(value.metadata)) return false;
  return value.kind !== 'Pod' && !(isRecord(value.spec) && 'containers' in value.spec);
}

function readPod(value: unknown, origin: Origin): { pod?: Pod; findings: Finding[] } {
  const decoded = decodePod(value);
  if (!decoded.pod) return { findings: decoded.findings };
  const exported = withoutInjectedToken(decoded.pod);
  const pod = withDefaults(exported.pod);
  const findings = onePerField([
    ...decoded.findings,
    ...exported.findings,
    ...validatePod(pod),
    ...checkStatic(pod, origin.nodeName),
    ...checkSupport(pod),
  ]);
  return findings.some(isError) ? { findings } : { pod: toStaticPod(pod, origin), findings };
}

/** A field's first error says it best, and makes anything further about that field noise. */
function onePerField(findings: Finding[]): Finding[] {
  const refusedFields = new Set<string>();
  return findings.filter((finding) => {
    const field = JSON.stringify(finding.path);
    if (refusedFields.has(field)) return false;
    if (isError(finding)) refusedFields.add(field);
    return true;
  });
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
