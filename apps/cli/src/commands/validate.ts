import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Diagnostic, Manifest } from '@caulk/pod-spec';
import { messageOf, type Scope } from '@caulk/scope';
import { ExitCode, SETTINGS } from '@caulk/service';
import { type Command, Option } from 'commander';
import { printJson, printLines } from '../output/print.js';
import { addCommand, outputOption, type OutputOptions } from './command.js';

interface Options extends OutputOptions {
  hostnameOverride: string;
}

type Report = Manifest & { file: string };

export function addValidateCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'validate <files...>',
    'Say what the agent would about manifest files or directories. Exits 1 on an error.',
    'caulk validate /etc/kubernetes/manifests',
    'caulk validate daemonset.yaml > pod.yaml   # prints the equivalent Pod',
    'kubectl get pod web -o yaml | caulk validate -',
  )
    .addOption(
      new Option('--hostname-override <name>', "the node's name, which ends each pod's")
        .env('CAULK_NODE_NAME')
        .default(SETTINGS.nodeName.default, 'the host name'),
    )
    .addOption(outputOption())
    .action(async (paths: string[], options: Options) => {
      const reports: Report[] = [];
      for (const path of paths)
        reports.push(...(await validate(scope, path, options.hostnameOverride)));
      if (options.output === 'json') printJson({ files: reports });
      else await printReports(reports);
      if (
        reports.some(({ diagnostics }) => diagnostics.some(({ severity }) => severity === 'error'))
      ) {
        throw new ExitCode(1);
      }
    });
}

/** A directory is judged as a whole, as the agent would: with its backups and name clashes. */
async function validate(scope: Scope, path: string, nodeName: string): Promise<Report[]> {
  const { fileRole, MAX_MANIFEST_BYTES, readManifest, settleClashes, SKIPPED } =
    await import('@caulk/pod-spec');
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

/** Findings go to standard error, so that standard output can be saved as a manifest. */
async function printReports(reports: Report[]): Promise<void> {
  const { formatDiagnostic, printable, toYaml } = await import('@caulk/pod-spec');
  const say = (line: string): boolean => process.stderr.write(`${printable(line)}\n`);
  const converts = reports.some(({ equivalents }) => equivalents.length > 0);
  for (const { file, pods, diagnostics, equivalents } of reports) {
    for (const diagnostic of diagnostics) say(formatDiagnostic(diagnostic));
    for (const equivalent of equivalents) {
      for (const diagnostic of equivalent.diagnostics) say(formatDiagnostic(diagnostic));
      printLines('---', ...toYaml(equivalent.pod).trimEnd().split('\n'));
    }
    if (pods.length === 0 || diagnostics.some(({ severity }) => severity === 'error')) continue;
    const line = `${file}: ok: ${pods.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`).join(', ')}`;
    if (converts) say(line);
    else printLines(line);
  }
}
