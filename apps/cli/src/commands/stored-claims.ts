import { type Bus, BusError } from '@caulk/bus';
import { listStoredClaims, removeStoredClaim, type StoredClaim } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import type { Command } from 'commander';
import { table } from '../output/format.js';
import { printLines } from '../output/print.js';
import {
  addCommand,
  type AgentOptions,
  connectToAgent,
  rootDirOption,
  standaloneOnly,
} from './command.js';

/** A directory may have millions of files. */
const REMOVE_TIMEOUT_MS = 30 * 60_000;

/** A cluster's node has none, and does not answer. */
export async function readStoredClaims(bus: Bus, timeoutMs: number): Promise<StoredClaim[]> {
  try {
    return (await bus.request(listStoredClaims, null, { timeoutMs })).claims;
  } catch (error) {
    if (error instanceof BusError && error.code === 'unavailable') return [];
    throw error;
  }
}

export function renderStoredClaims(claims: readonly StoredClaim[]): string[] {
  const rows = claims.map(({ namespace, name, state, path, volume }) => [
    `${namespace}/${name}`,
    state,
    [volume && `PersistentVolume ${volume}`, path].filter(Boolean).join(', '),
  ]);
  return rows.length > 0 ? table(['CLAIM', 'STATE', 'DATA'], rows.sort()) : [];
}

export function addRemoveCommand(volumes: Command, scope: Scope): void {
  addCommand(
    volumes,
    'rm <claim>',
    "Delete a claim's data for good, on a node with no cluster. No pod may be using it.",
    'caulk volumes rm data-db-0',
    'caulk volumes rm shop/uploads',
  )
    .addOption(rootDirOption())
    .action(async (given: string, own: AgentOptions, command: Command) => {
      // The flag may stand before `rm`, and what is deleted must be in the directory that was meant.
      const options =
        command.parent?.getOptionValueSource('rootDir') === 'cli'
          ? command.parent.opts<AgentOptions>()
          : own;
      const slash = given.indexOf('/');
      const claim = {
        namespace: slash < 0 ? 'default' : given.slice(0, slash),
        name: given.slice(slash + 1),
      };
      const label = `${claim.namespace}/${claim.name}`;
      const { bus } = await connectToAgent(scope, options);
      const { removed } = await bus
        .request(removeStoredClaim, claim, { timeoutMs: REMOVE_TIMEOUT_MS })
        .catch(standaloneOnly);
      if (!removed)
        throw new Error(`no claim ${label} has data here: \`caulk volumes\` lists those that do`);
      if (removed.path) printLines(`Deleted ${removed.path}.`);
      if (removed.volume)
        printLines(
          `The PersistentVolume ${removed.volume} is free for another claim. Its files are not deleted.`,
        );
    });
}
