import { type Scope } from '@caulk/scope';
import { ExitCode, SETTINGS } from '@caulk/service';
import { type Command, Option } from 'commander';
import { printJson, printLines } from '../output/print.js';
import type { Report } from '../validate/read.js';
import { addCommand, outputOption, type OutputOptions } from './command.js';

interface Options extends OutputOptions {
  hostnameOverride: string;
  cluster?: boolean;
}

export function addValidateCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'validate <files...>',
    'Say what the agent would about manifest files or directories. Exits 1 on an error.',
    'caulk validate /etc/kubernetes/manifests',
    'helm template shop ./chart | caulk validate -',
    'caulk validate --cluster daemonset.yaml > pod.yaml   # prints the equivalent Pod',
  )
    .option('--cluster', "as a cluster's node would, which runs only Pods from files")
    .addOption(
      new Option('--hostname-override <name>', "the node's name, which ends each pod's")
        .env('CAULK_NODE_NAME')
        .default(SETTINGS.nodeName.default, 'the host name'),
    )
    .addOption(outputOption())
    .action(async (paths: string[], options: Options) => {
      const { validate } = await import('../validate/read.js');
      const reports = await validate(scope, paths, {
        nodeName: options.hostnameOverride,
        inCluster: !!options.cluster,
      });
      if (options.output === 'json') printJson({ files: reports.map(forScripts) });
      else await printReports(reports);
      if (
        reports.some(({ diagnostics }) => diagnostics.some(({ severity }) => severity === 'error'))
      ) {
        throw new ExitCode(1);
      }
    });
}

/** Objects go by their names alone, as some are Secrets. */
function forScripts({ file, pods, objects, diagnostics, equivalents }: Report): object {
  const named = objects.map(({ kind, metadata: { namespace, name } }) => ({
    kind,
    namespace,
    name,
  }));
  return { file, pods, objects: named, diagnostics, equivalents };
}

/** Findings go to standard error, so that standard output can be saved as a manifest. */
async function printReports(reports: Report[]): Promise<void> {
  const { formatDiagnostic, printable, toYaml } = await import('@caulk/pod-spec');
  const { keyOfObject } = await import('@caulk/pod-spec/objects');
  const say = (line: string): boolean => process.stderr.write(`${printable(line)}\n`);
  const converts = reports.some(({ equivalents }) => equivalents.length > 0);
  for (const { file, pods, objects, diagnostics, equivalents } of reports) {
    for (const diagnostic of diagnostics) say(formatDiagnostic(diagnostic));
    for (const equivalent of equivalents) {
      for (const diagnostic of equivalent.diagnostics) say(formatDiagnostic(diagnostic));
      printLines('---', ...toYaml(equivalent.pod).trimEnd().split('\n'));
    }
    const names = [
      ...pods.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`),
      ...objects.map(keyOfObject),
    ];
    if (names.length === 0 || diagnostics.some(({ severity }) => severity === 'error')) continue;
    const line = `${file}: ok: ${names.join(', ')}`;
    if (converts) say(line);
    else printLines(line);
  }
}
