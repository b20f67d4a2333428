import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import {
  type Diagnostic,
  fileRole,
  type Manifest,
  MAX_MANIFEST_BYTES,
  readManifest,
  settleClashes,
  SKIPPED,
} from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';

export type Report = Manifest & { file: string };

/** A directory is judged as a whole, as the agent would: with its backups and name clashes. */
export async function validate(scope: Scope, path: string, nodeName: string): Promise<Report[]> {
  const about = (file: string, severity: Diagnostic['severity'], message: string): Report => ({
    file,
    pods: [],
    diagnostics: [{ severity, file, message }],
    equivalents: [],
  });
  const read = async (file: string): Promise<Report> => {
    try {
      const content = await readUpTo(scope, file, MAX_MANIFEST_BYTES);
      return { file, ...readManifest(content, { file, nodeName, seenAt: new Date() }) };
    } catch (error) {
      scope.throwIfAborted();
      return about(file, 'error', `cannot be read (${messageOf(error)})`);
    }
  };

  const names = path === '-' ? undefined : await readdir(path).catch(() => undefined);
  if (!names) return [await read(path)];
  const reports = new Map<string, Report>();
  for (const name of names.sort()) {
    const file = join(path, name);
    const stats = await stat(file).catch(() => undefined);
    if (fileRole(name) === 'hidden' || stats?.isDirectory()) continue;
    if (fileRole(name) === 'backup') reports.set(file, about(file, 'warning', SKIPPED));
    else if (stats?.isFile() === false)
      reports.set(file, about(file, 'error', 'is not a regular file'));
    else reports.set(file, await read(file));
  }
  if (reports.size === 0) return [about(path, 'warning', 'holds no manifests')];
  const candidates = [...reports].flatMap(([origin, { pods }]) =>
    pods.map((pod) => ({ pod, origin })),
  );
  for (const clash of settleClashes(candidates, new Map()).clashes)
    reports.get(clash.file)?.diagnostics.push(clash);
  return [...reports.values()];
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
