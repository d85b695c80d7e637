"""The researcher app. A route denies access unless it declares an access level with `allow`."""
