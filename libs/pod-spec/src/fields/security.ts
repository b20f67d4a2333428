import { descendingPath, sysctlName, trimmed } from './rules.js';
import {
  boolean,
  harmless,
  integer,
  list,
  nullable,
  object,
  oneOf,
  refused,
  required,
  string,
} from './shape.js';

const id = nullable(integer());
const profileType = required(oneOf('RuntimeDefault', 'Localhost', 'Unconfined'));

const shared = {
  appArmorProfile: object({ type: profileType, localhostProfile: string(trimmed) }),
  runAsGroup: id,
  runAsNonRoot: nullable(boolean),
  runAsUser: id,
  seLinuxOptions: object({ level: string(), role: string(), type: string(), user: string() }),
  seccompProfile: object({ type: profileType, localhostProfile: string(descendingPath) }),
  windowsOptions: harmless(
    object({
      gmsaCredentialSpec: string(),
      gmsaCredentialSpecName: string(),
      hostProcess: refused('Caulk runs Linux containers only', boolean),
      runAsUserName: string(),
    }),
  ),
};

export const containerSecurity = object({
  ...shared,
  allowPrivilegeEscalation: nullable(boolean),
  capabilities: object({ add: list(string()), drop: list(string()) }),
  privileged: nullable(boolean),
  procMount: oneOf('Default', 'Unmasked'),
  readOnlyRootFilesystem: nullable(boolean),
});

export const podSecurity = object({
  ...shared,
  fsGroup: id,
  fsGroupChangePolicy: harmless(oneOf('Always', 'OnRootMismatch')),
  seLinuxChangePolicy: harmless(oneOf('Recursive', 'MountOption')),
  supplementalGroups: list(id),
  supplementalGroupsPolicy: oneOf('Merge', 'Strict'),
  sysctls: list(object({ name: required(string(sysctlName)), value: string() })),
});
