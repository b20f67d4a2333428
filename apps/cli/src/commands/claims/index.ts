import { type ClaimView, listClaims } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { table } from '../../output/format.js';
import { printJson, printLines } from '../../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  outputOption,
  type OutputOptions,
  rootDirOption,
} from '../command.js';

const MAX_LISTED = 4;

export function addClaimsCommand(program: Command, scope: Scope): void {
  addCommand(
    program,
    'claims',
    'List the DRA claims, with their pods, their devices and what each waits for.',
    'caulk claims',
    'caulk claims -o json',
  )
    .addOption(rootDirOption())
    .addOption(outputOption())
    .action(async (options: AgentOptions & OutputOptions) => {
      const { bus } = await connectToAgent(scope, options);
      const { claims } = await bus.request(listClaims, null);
      if (options.output === 'json') printJson({ claims });
      else printLines(...renderClaims(claims));
    });
}

function renderClaims(claims: readonly ClaimView[]): string[] {
  if (claims.length === 0) return ['No pod on this node has a DRA claim.'];
  return table(
    ['CLAIM', 'STATE', 'DRIVERS', 'DEVICES', 'PODS', 'MESSAGE'],
    claims.map(({ namespace, name, state, drivers, devices, pods, message = '' }) => [
      `${namespace}/${name}`,
      state,
      listOf(drivers),
      listOf(
        devices.map(({ pool, device, health }) =>
          health === 'Unknown' ? `${pool}/${device}` : `${pool}/${device}(${health})`,
        ),
      ),
      listOf(pods.map((pod) => pod.name || `UID ${pod.uid}`)),
      message,
    ]),
  );
}

function listOf(names: readonly string[]): string {
  const more = names.length > MAX_LISTED ? [`+${names.length - MAX_LISTED} more`] : [];
  return [...names.slice(0, MAX_LISTED), ...more].join() || '-';
}
