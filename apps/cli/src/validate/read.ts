import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import {
  type Diagnostic,
  emptyManifest,
  fileRole,
  isError,
  type Manifest,
  MAX_MANIFEST_BYTES,
  readManifest,
  readStandaloneManifest,
  settleClashes,
  SKIPPED,
} from '@caulk/pod-spec';
import { checkDirectory, settleObjects } from '@caulk/pod-spec/objects';
import { messageOf, type Scope } from '@caulk/scope';

export type Report = Manifest & { file: string };

export interface Node {
  nodeName: string;
  inCluster: boolean;
}

const READABLE_BY_OTHERS = 0o004;

/** Each directory is judged as a whole, as the agent would. So are the single files, together. */
export async function validate(scope: Scope, paths: string[], node: Node): Promise<Report[]> {
  const all: Report[] = [];
  const loose: Report[] = [];
  for (const path of paths) {
    const names = path === '-' ? undefined : await readdir(path).catch(() => undefined);
    const reports = names
      ? await readDirectory(scope, path, names, node)
      : [await readFile(scope, path, node)];
    all.push(...reports);
    if (names) addClashes(reports);
    if (names) addRemarks(reports);
    else loose.push(...reports);
  }
  addRemarks(loose);
  return all;
}

function about(file: string, severity: Diagnostic['severity'], message: string): Report {
  return { file, ...emptyManifest([{ severity, file, message }]) };
}

async function readFile(
  scope: Scope,
  file: string,
  { nodeName, inCluster }: Node,
): Promise<Report> {
  try {
    const content = await readUpTo(scope, file, MAX_MANIFEST_BYTES);
    const read = inCluster ? readManifest : readStandaloneManifest;
    const manifest = await read(content, { file, nodeName, seenAt: new Date() });
    const hasSecret = file !== '-' && manifest.objects.some(({ kind }) => kind === 'Secret');
    if (hasSecret && (await stat(file)).mode & READABLE_BY_OTHERS)
      manifest.diagnostics.push({
        severity: 'note',
        file,
        message: 'has a Secret, and its mode lets anyone read it: chmod 600',
      });
    return { file, ...manifest };
  } catch (error) {
    scope.throwIfAborted();
    return about(file, 'error', `cannot be read (${messageOf(error)})`);
  }
}

async function readDirectory(
  scope: Scope,
  path: string,
  names: string[],
  node: Node,
): Promise<Report[]> {
  const reports: Report[] = [];
  for (const name of names.sort()) {
    const file = join(path, name);
    const stats = await stat(file).catch(() => undefined);
    if (fileRole(name) === 'hidden' || stats?.isDirectory()) continue;
    if (fileRole(name) === 'backup') reports.push(about(file, 'warning', SKIPPED));
    else if (stats?.isFile() === false) reports.push(about(file, 'error', 'is not a regular file'));
    else reports.push(await readFile(scope, file, node));
  }
  return reports.length > 0 ? reports : [about(path, 'warning', 'holds no manifests')];
}

function addClashes(reports: Report[]): void {
  const candidates = reports.flatMap(({ file, pods }) =>
    pods.map((pod) => ({ pod, origin: file })),
  );
  for (const clash of settleClashes(candidates, new Map()).clashes)
    reports.find(({ file }) => file === clash.file)?.diagnostics.push(clash);
}

function addRemarks(reports: Report[]): void {
  const settled = settleObjects(
    reports.flatMap(({ file, objects }) => objects.map((object) => ({ object, origin: file }))),
  );
  const objects = settled.objects.map(({ object }) => object);
  // What seems to be missing may be in the file that is refused.
  const isWhole = !reports.some(
    ({ diagnostics, pods, objects: own }) =>
      pods.length + own.length === 0 && diagnostics.some(isError),
  );
  const remarks = [
    ...settled.remarks,
    ...(isWhole
      ? checkDirectory(
          reports.flatMap(({ pods }) => pods),
          objects,
        )
      : []),
  ];
  for (const { places, diagnostics } of reports) {
    diagnostics.push(...remarks.flatMap((remark) => places.get(remark.about)?.(remark) ?? []));
    diagnostics.sort((a, b) => (a.line ?? Infinity) - (b.line ?? Infinity) || 0);
  }
}

/** Stops soon after `maxBytes`, so that an endless input is refused too. */
async function readUpTo(scope: Scope, file: string, maxBytes: number): Promise<Buffer> {
  await using reading = scope.child('read', file);
  const stream = file === '-' ? process.stdin : createReadStream(file);
  reading.onAbort(() => stream.destroy());
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stream as AsyncIterable<Buffer>) {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > maxBytes) break;
  }
  return Buffer.concat(chunks);
}
