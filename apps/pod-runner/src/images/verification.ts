import type { Config } from '@caulk/service';

type Policy = Pick<
  Config,
  'imagePullCredentialsVerificationPolicy' | 'preloadedImagesVerificationAllowlist'
>;

/** Whether any pod may have a present image, without showing that it could pull it. */
export function isExempt(policy: Policy, repository: string, preloaded: boolean): boolean {
  switch (policy.imagePullCredentialsVerificationPolicy) {
    case 'NeverVerify':
      return true;
    case 'NeverVerifyPreloadedImages':
      return preloaded;
    case 'NeverVerifyAllowlistedImages':
      return (
        preloaded &&
        policy.preloadedImagesVerificationAllowlist.some((pattern) =>
          pattern.endsWith('/*')
            ? repository.startsWith(pattern.slice(0, -1))
            : repository === pattern,
        )
      );
    case 'AlwaysVerify':
      return false;
  }
}
